"""WMT's XML, IWSLT's tags, text that is in subwords already, and names of languages."""

import gzip
import subprocess

import pytest

from fairseq_caps.errors import UsageError
from fairseq_caps.text import lines as text_lines
from fairseq_caps.text.lines import read_lines


@pytest.mark.parametrize(
    ("place", "name"), [("news.en-de.xml", "news_en-de_xml"), ("news", "news")]
)
def test_wmts_xml(small, cases, place, name):
    text = (cases / "04-wmt-xml/news.en-de.xml").read_text("utf-8")
    small.write("wmt/news.en-de.xml", [text])
    small.write("wmt/news.en-cs.xml", [text.replace('lang="de"', 'lang="cs"')])
    (news,) = small(test=small.folder / "wmt" / place).tests
    assert (news.name, news.segments) == (name, 3)
    assert read_lines(news.source)[1] == "Roses & tulips grow here."
    assert [read_lines(one)[0] for one in news.references] == [
        "Das Tor ist grün.",
        "Die Pforte ist grün.",
    ]


def test_wmts_xml_in_another_direction_or_with_outputs_alone(small, cases):
    text = (cases / "04-wmt-xml/news.en-de.xml").read_text("utf-8")
    with pytest.raises(UsageError, match="its <ref> is in cs, not de"):
        small(test=small.write("cs.xml", [text.replace('lang="de"', 'lang="cs"')]))
    with pytest.raises(UsageError, match="a source but no references"):
        small(test=small.write("hyp.xml", [x for x in text.split("\n") if "<ref" not in x]))


@pytest.mark.parametrize("name", ["train.tags.en-de", "renamed"])
def test_iwslts_metadata_is_dropped_and_counted(small, cases, name):
    for lang in ("en", "de"):
        small.write(f"{name}.{lang}", read_lines(cases / f"06-iwslt-tags/train.tags.en-de.{lang}"))
    data = small(train=small.folder / name, test=f"talks={small.folder / name}")
    assert "16 read, 8 kept; dropped: 8 of talks' metadata" in data.summary()
    assert "<" not in (data.data_bin / "dict.en.txt").read_text("utf-8")
    assert read_lines(data.tests[0].source) == read_lines(cases / "plain/text.en")


def test_iwslts_later_form_and_files_out_of_step(small):
    talk = ['<doc docid="1" genre="lectures">', "<talkid>7</talkid> ", "<b>Bold</b> text", "</doc>"]
    small.write("t.en", talk)
    small.write("t.de", talk)
    assert small(train=small.folder / "t").manifest["train"]["kept"] == 1
    small.write("t.de", [talk[0], talk[2], talk[1], talk[3]])
    with pytest.raises(UsageError, match=r"line 2 is a talk's metadata in .*t.en but not in"):
        small("again", train=small.folder / "t")


@pytest.mark.parametrize("role", ["train", "valid"])
@pytest.mark.parametrize(
    "options", [{}, {"pretokenized": True}, {"pretokenized_train": True}, {"raw": True}]
)
def test_text_in_bpe_is_refused(small, cases, role, options):
    with pytest.raises(UsageError, match=r"is in BPE \(@@\) already.* sed"):
        small(**{role: cases / "05-already-bpe/text"}, **options)


@pytest.mark.parametrize("split", ["das Ha@@ us ge@@ ht", "\u2581das \u2581Ha us \u2581ge ht"])
def test_the_advised_command_undoes_subwords(small, split):
    small.write_pairs("train", [("the house", split)] * 3)
    with pytest.raises(UsageError) as refusal:
        small()
    command = str(refusal.value).partition("undo that with ")[2]
    done = subprocess.run(command, shell=True, input=f"{split}\n".encode(), capture_output=True)
    assert done.stdout == b"das Haus geht\n"


def test_a_declared_entity_and_carriage_returns_alone(small, cases):
    with pytest.raises(UsageError, match="&town; is an entity that the file itself declares"):
        small(test=cases / "s2-entity/news")
    with pytest.raises(UsageError, match="carriage returns alone"):
        small(train=cases / "s3-cr-only/text")


def test_what_comes_late_in_concatenated_corpora(small, cases):
    def joined(prefix):
        for lang in ("en", "de"):
            late = read_lines(cases / f"{prefix}.{lang}") * 5
            small.write(f"both.{lang}", read_lines(cases / f"plain/text.{lang}") * 130 + late)
        return small(train=small.folder / "both")

    with pytest.raises(UsageError, match="is in BPE"):
        joined("05-already-bpe/text")
    assert joined("06-iwslt-tags/train.tags.en-de").manifest["train"]["dropped"]["metadata"] == 40


def test_a_code_with_a_hyphen(small):
    for name in small.pairs:
        (small.folder / f"{name}.de").rename(small.folder / f"{name}.de-CH")
    data = small(target_lang="de-CH", pretokenized="de-CH")
    assert data.target_lang == "de_CH"
    assert (data.data_bin / "train.en-de_CH.de_CH.bin").exists()


def test_a_set_has_a_limit_on_its_size(small, monkeypatch):
    monkeypatch.setattr(text_lines, "MAX_LINES", 50)
    (small.folder / "big.tsv.gz").write_bytes(gzip.compress(b"a\tb\n" * 51))
    with pytest.raises(UsageError, match="too large for a test set"):
        small(test=small.folder / "big.tsv.gz")
