import pytest

from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import read_input, read_lines
from fairseq_caps.text.markup import is_markup, parse_sets
from fairseq_caps.text.segments import align

SOURCE = """<SRCSET setid=mt02 srclang=Chinese>
<DOC docid=a/1>
<hl><SEG id=1> 一 </SEG></hl>
<p><seg id=2>
二
</seg></p>
</DOC>
<doc docid='b'><seg id="1">三</seg></doc>
</SRCSET>"""


def read_sets(path):
    return parse_sets(read_input(path), str(path))


def parse(text, name="f.sgm"):
    return parse_sets(text.split("\n"), name)


def doc(docid, sysid, *numbers):
    segs = "".join(f"<seg id={n}>{sysid} {docid} {n}</seg>\n" for n in numbers)
    return f'<DOC docid="{docid}" sysid="{sysid}">\n{segs}</DOC>\n'


def aligned(*files):
    sets = [found for text in files for found in parse(f"<refset>\n{text}</refset>")]
    return align(parse(SOURCE, "src.sgm")[0], sets)


def expected(*sysids):
    return [[f"{s} a/1 1", f"{s} a/1 2", f"{s} b 1"] for s in sysids]


def test_sgml_that_is_not_xml():
    (source,) = parse(SOURCE)
    assert source.kind == "srcset"
    assert source.segments == {("a/1", "1"): "一", ("a/1", "2"): "二", ("b", "1"): "三"}


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("AT&T, R&D&copy, 1 < 2 <b>", "AT&T, R&D&copy, 1 < 2 <b>"),
        ("&quot;a&quot; &AMP; &amp;lt; &#233;&#x4e2d;&#xD800;", '"a" & &lt; é中&#xD800;'),
        ("over\n  two&#10;lines\n", "over two lines"),
        ("<![CDATA[a </seg> &amp;]]><!-- note -->", "a </seg> &amp;"),
        ("", ""),
    ],
)
def test_segment_text(markup, text):
    assert parse(f"<doc docid=d><seg>{markup}</seg></doc>")[0].segments == {("d", "1"): text}


def test_references_follow_keys_in_one_file_or_several():
    x, y = doc("b", "x", 1) + doc("a/1", "x", 2, 1), doc("a/1", "y", 1, 2) + doc("b", "y", 1)
    assert aligned(x, y) == aligned(x + y) == expected("x", "y")
    assert aligned(x, x) == aligned(f"{x}</refset><refset>{x}") == expected("x", "x")


def test_documents_shared_out_among_translators():
    text = doc("a/1", "x", 1, 2) + doc("a/1", "y", 1, 2) + doc("b", "y", 1) + doc("b", "z", 1)
    assert aligned(text) == [["x a/1 1", "x a/1 2", "y b 1"], ["y a/1 1", "y a/1 2", "z b 1"]]


def test_xml_is_read_by_the_named_encoding_whatever_it_declares(tmp_path):
    sets = "".join(
        f'<refset refid="r{n}"><doc docid="d"><seg id="1">镕{n}</seg><seg id="2"/></doc></refset>'
        for n in (1, 2)
    )
    text = f'<?xml version="1.0" encoding="GB2312"?>\n<mteval>{sets}</mteval>'
    for codec in ("gb18030", "utf-8"):  # iconv leaves the declaration as it was
        (tmp_path / "f").write_bytes(text.encode(codec))
        sets = parse_sets(read_input(tmp_path / "f", encoding=f"f={codec}"), "f")
        found = {s.label: list(s.segments.values()) for s in sets}
        assert found == {"r1": ["镕1", ""], "r2": ["镕2", ""]}


def test_keys_must_match():
    whole = doc("a/1", "x", 1, 2) + doc("b", "x", 1)
    with pytest.raises(UsageError, match=r"\(y\) lacks segment 1 of document b, which src.sgm"):
        aligned(whole, doc("a/1", "y", 1, 2))
    with pytest.raises(UsageError, match=r"\(x\) has segment 1 of document c, which src.sgm lacks"):
        aligned(whole + doc("c", "x", 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (doc("a", "x", 1, 1), "line 3: segment 1 of document a comes twice"),
        ("<doc docid=a>\n<seg id=1>one\n<seg id=2>two</seg></doc>", "line 2: .*no </seg>"),
        ("<doc docid=a>\n<seg id=1>one</seg>", "line 1: .*truncated"),
        ("<doc><seg>one</seg></doc>", "no docid"),
        ("<refset><seg>one</seg></refset>", "outside any <doc>"),
        ("<?xml version='1.0'?><html/>", "no <seg>"),
    ],
)
def test_faults(text, message):
    with pytest.raises(UsageError, match=message):
        parse(text)


def test_markup_is_told_from_text():
    for text in (SOURCE, "\n<!-- a\n> b -->\n<refset\n setid=x>", "<DOC docid=a>", "<mteval>"):
        assert is_markup(text.split("\n"))
    for text in ("", "<unk> is a word\n<refset>", "Words.\n<refset>", "<doc> is a tag"):
        assert not is_markup(text.split("\n"))


def test_newstest2014_equals_its_plain_copy(shared_data):
    folder = shared_data / "wmt14_ende"
    (source,) = read_sets(folder / "test-full/newstest2014-deen-src.en.sgm")
    (german,) = align(source, read_sets(folder / "test-full/newstest2014-deen-ref.de.sgm"))
    assert len(german) == 3003
    assert german == read_lines(folder / "plain/newstest2014.de")
