"""WMT's XML in `compare`, and files that must be refused quickly."""

import gzip

import pytest

from fairseq_caps.scoring import compare
from fairseq_caps.text import lines as text_lines
from fairseq_caps.text import wmt_xml
from fairseq_caps.text.lines import read_lines


@pytest.fixture
def news(cases):
    return cases / "04-wmt-xml/news.en-de.xml"


def test_references_source_and_output_of_one_file(news):
    plain = compare({"s": news.with_name("hyp.de")}, news, source=news)
    assert plain["s"].bleu == pytest.approx(100)
    assert "nrefs:2" in plain.signature
    output = ["Das Gatter ist grün.", "Rosen wachsen hier.", "Die Fähre ist heute spät."]
    assert compare({"s": news}, news)["s"].bleu == compare({"s": [output]}, news)["s"].bleu < 60


def test_a_translation_of_the_test_suites_too(news):
    whole = [*read_lines(news.with_name("hyp.de")), "Diese Zeile zählt nicht."]
    assert compare({"s": [whole]}, news)["s"].bleu == pytest.approx(100)


def test_a_reference_that_covers_some_documents(news, write):
    lines = [line for line in read_lines(news) if "Heute kommt" not in line]
    result = compare({"s": news.with_name("hyp.de")}, write("part.xml", lines))
    assert "nrefs:var" in result.signature


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</dataset>", "", "not valid XML"),
        ('id="harbour"', 'id="garden"', "document general/garden comes twice"),
        ('<ref lang="de" translator="B">', '<ref lang="cs" translator="B">', "--target-lang"),
        ('"1">Die Pforte', '"9">Die Pforte', "segment 9 of document general/garden"),
    ],
)
def test_faults_are_named(news, write, old, new, message):
    broken = write("broken.xml", [news.read_text("utf-8").replace(old, new)])
    with pytest.raises(ValueError, match=message):
        compare({"s": news.with_name("hyp.de")}, broken)


def test_the_reference_of_the_region_or_script_that_is_asked_for(news, write):
    def scored(first, second, lang):
        text = news.read_text("utf-8").replace('"de" translator="A"', f'"{first}" translator="A"')
        text = text.replace('"de" translator="B"', f'"{second}" translator="B"')
        options = {"target_lang": lang, "tokenize": "13a"}
        return compare({"s": news.with_name("hyp.de")}, write("two.xml", [text]), **options)

    assert (
        scored("pt-PT", "pt-BR", "pt_PT")["s"].bleu
        > 2 * scored("pt-PT", "pt-BR", "pt-BR")["s"].bleu
    )
    with pytest.raises(ValueError, match="in pt-BR and pt-PT; choose one"):
        scored("pt-PT", "pt-BR", None)
    with pytest.raises(ValueError, match="is in zh-Hant, not zh_CN"):
        scored("zh-Hant", "zh-Hant", "zh_CN")


def test_a_declared_entity_and_carriage_returns_alone(cases):
    with pytest.raises(ValueError, match=r"line \d: &town; is an entity"):
        compare({"s": cases / "s2-entity/hyp.de"}, cases / "s2-entity/news-ref.de.xml")
    with pytest.raises(ValueError, match="carriage returns alone"):
        compare({"s": cases / "s3-cr-only/text.de"}, cases / "s3-cr-only/text.de")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a" * 1_000_001, "line 1: longer than the limit of 1,000,000 bytes"),
        (b"\n" * 50_001, "too large for a test set"),
        ((b"a" * 99 + b"\n") * 20_001, "too large for a test set"),
        (b'<refset>\n<doc docid="a">\n' + b"<!-- \n" * 40_000, "line 3: this <!-- is never closed"),
        (b"<dataset><src >\n" + (b"<a/>" * 99 + b"\n") * 99, "the limit is 5,000 tags"),
        (b"a\rb\rc\rd\r\n\n", "carriage returns alone"),
    ],
    ids=["line", "lines", "bytes", "comment", "tags", "returns"],
)
def test_limits(tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(text_lines, "MAX_LINES", 50_000)
    monkeypatch.setattr(text_lines, "MAX_BYTES", 2_000_000)
    monkeypatch.setattr(wmt_xml, "_MAX_TAGS", 5_000)
    (tmp_path / "ref.gz").write_bytes(gzip.compress(data))
    with pytest.raises(ValueError, match=message):
        compare({"s": [["a"]]}, tmp_path / "ref.gz")
