import gzip
import tracemalloc

import pytest

from fairseq_caps.errors import UsageError

DOG = {"en": "A dog.", "de": "Ein Hündchen."}
PAIR = tuple(DOG.values())


def memory(*units, head='<?xml version="1.0" encoding="UTF-8"?>\n'):
    """Write units, each a dictionary or a list of pairs, on one line each from line 3."""
    body = ""
    for unit in units:
        variants = unit.items() if isinstance(unit, dict) else unit
        inner = (f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in variants)
        body += f"<tu>{''.join(inner)}</tu>\n"
    return f'{head}<tmx version="1.4"><header srclang="en"/><body>\n{body}</body></tmx>\n'


PLAIN = memory(DOG, dict(reversed(DOG.items())))
SAVED = {
    "utf-16": PLAIN.replace("UTF-8", "UTF-16").encode("utf-16"),
    "converted from utf-16": PLAIN.replace("UTF-8", "UTF-16"),
    "marked": f"\ufeff{PLAIN}",
    "gzip": gzip.compress(PLAIN.encode("utf-16")),
    "blank lines first": f"\n\n{PLAIN}",
    "carriage returns": PLAIN.replace("\n", "\r"),
    "version 1.1": PLAIN.replace("xml:lang", "lang"),
    "codes": PLAIN.replace('g="en"><', 'g="EN-US"><').replace('"de"', '"de_de"'),
    "dtd": PLAIN.replace("<tmx", '<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n<tmx'),
    "namespace": PLAIN.replace("<tmx", '<tmx xmlns="urn:tmx"'),
    "notes": PLAIN.replace("<seg>", "<note>No.</note><prop type='x'>1</prop><seg><!-- no -->"),
    "indented": PLAIN.replace("<seg>", "<seg>\n  ").replace("</seg>", "\n  </seg>"),
    "third language": PLAIN.replace("<tu>", '<tu><tuv xml:lang="fr"><seg>Un chien.</seg></tuv>'),
}


@pytest.mark.parametrize("how", SAVED)
def test_as_tools_save_it(read, how):
    assert read(read.write("a.tmx", SAVED[how])) == [PAIR, PAIR]
    assert not read.warnings


def test_another_encoding_must_be_named(read):
    path = read.write("a.tmx", PLAIN.replace("UTF-8", "windows-1252").encode("cp1252"))
    with pytest.raises(UsageError, match=r"line 3: 0xfc is not valid UTF-8.* --encoding"):
        read(path)
    assert read(path, encoding="a.tmx=cp1252") == [PAIR, PAIR]


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('A <bpt i="1">&lt;b&gt;</bpt>big<ept i="1">&lt;/b&gt;</ept> dog.', "A big dog."),
        ("A <hi>very <hi>big</hi><ph>{1}</ph></hi> dog.", "A very big dog."),
        ("<it pos='begin'>\\i</it> A <ph>&lt;img alt='<sub>Rex</sub>'&gt;</ph> dog.", "A dog."),
        ("A<ph>&lt;br/&gt;</ph>big<ph type='lb'/>dog<ut>{\\b}</ut>.", "A big dog."),
        ("A\r\nbig&#13;dog.", "A big dog."),
        ("&lt;b&gt; &amp;amp; &#xE9; <![CDATA[a < b]]>", "<b> &amp; é a < b"),
    ],
)
def test_inline_markup_and_line_breaks(read, segment, text):
    assert read(read.write("a.tmx", memory({"en": segment, "de": segment}))) == [(text, text)]


def test_only_entities_within_the_file_are_resolved(read):
    def declaring(entity):
        head = f'<!DOCTYPE tmx SYSTEM "{dtd}" [{entity}]>\n'
        return read.write("a.tmx", memory({"en": "&x;", "de": "b"}, head=head))

    dtd, other = read.write("a.dtd", '<!ENTITY x "from the DTD">'), read.write("other", "a")
    assert read(declaring('<!ENTITY x "Acme">')) == [("Acme", "b")]
    for entity in f'<!ENTITY x SYSTEM "{other}">', "":
        with pytest.raises(UsageError, match=r"line 3: .*no DTD or other file is opened"):
            read(declaring(entity))


def test_units_that_lack_a_language(read):
    path = read.write("a.tmx", memory(DOG, {"en": "A cat.", "fr": "Un chat."}, {"de": "Ja."}, DOG))
    assert read.training(path) == [PAIR, PAIR]
    assert read.warnings == [
        "a.tmx: 2 of 4 units are left out, since they lack a text; unit 2 has nothing in de"
    ]
    with pytest.raises(UsageError, match="unit 2 has nothing in de; no segment"):
        read.set(path)


def test_a_language_twice_in_a_unit(read):
    path = read.write("a.tmx", memory(DOG, [("en", "A."), ("de", "B."), ("de", "C.")]))
    assert read(path) == [(*PAIR, ""), ("A.", "B.", "C.")]
    with pytest.raises(UsageError, match="unit 2 has several texts in de"):
        read.set(path, langs=("de", "en"))


@pytest.mark.parametrize(
    ("target", "units", "wanted"),
    [
        ("de", [["de-DE"], ["DE-at"], ["de-CH", "de"]], ["de-DE", "DE-at", "de"]),
        ("pt-PT", [["pt-BR"], ["pt-BR", "pt-PT"], ["pt"]], ["pt-PT", "pt"]),
        ("es-ES", [["es-419"], ["es-ES"]], ["es-ES"]),
        ("zh", [["zh-TW"], ["zh"], ["zh-CN"]], ["zh", "zh-CN"]),
        ("zho_Hant", [["zh-CN", "zh-TW"]], ["zh-TW"]),
        ("en-GB", [["en-GB"], []], ["en-GB"]),
    ],
)
def test_regions_and_scripts(read, target, units, wanted):
    text = memory(*({"en-US": "a", **{code: code for code in codes}} for codes in units))
    pairs = read.training(read.write("a.tmx", text), langs=("en-US", target))
    assert pairs == [("a", code) for code in wanted]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (memory({"en": "a", "FR-fr": "b"}), "has nothing in de; its units are in en, fr-fr"),
        (memory({"en": "a", "de-AT": "b", "de-CH": "c"}), "choose one with --target-lang"),
        (memory(DOG, {"en": "a & b", "de": "c"}), "line 4: not valid XML"),
        (PLAIN[:-20], "line 4: not valid XML"),
        (PLAIN * 2, "line 6: not valid XML"),
        ("<html></html>", "not TMX, for it begins with <html>"),
    ],
    ids=range(6),
)
def test_faults_are_named(read, text, message):
    with pytest.raises(UsageError, match=message):
        read.training(read.write("a.tmx", text))


def test_one_long_line_is_streamed_in_order(read):
    units = [{"en": f"{n}{' word' * 400}", "de": str(n)} for n in range(2000)]
    path = read.write("a.tmx", memory(*units).replace("\n", ""))
    assert read(path) == [tuple(unit.values()) for unit in units]
    corpus = read._corpus(path)
    tracemalloc.start()
    try:
        corpus.read_train(read.folder)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()
