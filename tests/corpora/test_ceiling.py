"""The BLEU of a perfect translation, held to one worked out from the binarised files."""

import numpy
import pytest
import sacrebleu

from fairseq_caps.cli import main
from fairseq_caps.corpora import Prepared, prepare
from fairseq_caps.text.lines import read_lines


def from_the_files(data):
    langs, target = f"{data.source_lang}-{data.target_lang}", data.target_lang
    symbols = ["<s>", "<pad>", "</s>", "<unk>"]
    symbols += (data.data_bin / f"dict.{target}.txt").read_text("utf-8").split()[::2]
    ids = numpy.fromfile(data.data_bin / f"valid.{langs}.{target}.bin", numpy.uint16)
    rows = numpy.split(ids, numpy.flatnonzero(ids == 2) + 1)[:-1]
    return [data.decode(" ".join(symbols[index] for index in row[:-1])) for row in rows]


def on_itself(prefix, source, target, out, **options):
    langs = {"source_lang": source, "target_lang": target}
    return prepare("custom", out, train=prefix, valid=prefix, **langs, **options)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    ("prefix", "source", "target"),
    [
        ("01-joiners/text", "en", "fa"),
        ("02-codes/text", "eng", "kor"),
        ("02-codes/text", "kor", "eng"),
        ("03-punctuation/uk", "en", "uk"),
        ("03-punctuation/hi", "en", "hi"),
        ("s8-unspaced/text", "en", "ja"),
        ("s8-unspaced/text", "en", "zh"),
    ],
)
def test_text_survives_on_both_paths(cases, tmp_path, prefix, source, target, raw):
    data = on_itself(cases / prefix, source, target, tmp_path, raw=raw)
    assert from_the_files(data) == read_lines(cases / f"{prefix}.{target}")
    assert data.manifest["train"]["kept"] == data.manifest["train"]["read"]
    assert data.manifest["sets"][0]["ceiling"] == 100


def test_unspaced_text_that_is_left_as_it_is_loses_no_pair_but_a_lopsided_one(cases, small):
    lines = [read_lines(cases / f"s8-unspaced/text.{lang}") for lang in ("en", "zh")]
    small.write("text.en", [*lines[0], "Yes", lines[0][0] * 3])
    small.write("text.zh", [*lines[1], "".join(lines[1]), "是"])
    data = on_itself(small.folder / "text", "en", "zh", small.out, pretokenized="zh")
    train = data.manifest["train"]
    assert (train["kept"], train["dropped"]["length_ratio"]) == (8, 2)


def test_a_low_ceiling_is_shown_and_warned_of_each_time(cases, tmp_path, capsys):
    text = cases / "03-punctuation/de"
    argv = [
        "prepare",
        "custom",
        "--source-lang=en",
        "--target-lang=de",
        "--moses",
        f"--out={tmp_path}",
    ]
    for _ in range(2):
        main([*argv, f"--train={text}", f"--valid={text}"])
        out, err = capsys.readouterr()
        data = Prepared(tmp_path)
        bleu = sacrebleu.corpus_bleu(from_the_files(data), [read_lines(f"{text}.de")]).score
        assert 70 < bleu < 98
        assert data.manifest["sets"][0]["ceiling"] == pytest.approx(bleu, abs=0.005)
        assert f"{bleu:.2f}" in out
        assert f"warning: a perfect translation would score only {bleu:.2f} on de" in err
        assert "--raw keeps it" in err
    assert "geht's" in " ".join(from_the_files(data))


def test_what_the_dictionary_lacks_counts_and_so_does_the_worst_reference(small):
    sound, lacking = "das kleine Haus geht unter.", "das kleine Haus geht unter Ωμέγα."
    for name, lines in {"en": ["a", "b"], "de0": [sound, sound], "de1": [lacking, ""]}.items():
        small.write(f"two.{name}", lines)
    data = small(test=small.folder / "two")
    back = [f"das kleine Haus geht unter {'<unk>' * 5}.", sound]
    expected = sacrebleu.corpus_bleu(back, [[sound, sound], [lacking, None]]).score
    assert data.manifest["sets"][1]["ceiling"] == pytest.approx(expected, abs=0.005)
    assert data.manifest["sets"][1]["changed_lines"] == 1


def test_neither_lower_case_nor_short_lines_are_blamed_on_the_tokeniser(small, capsys):
    small.write_pairs("news", [("the house", "das Haus")])
    data = small(lowercase=True)
    assert [one["ceiling"] for one in data.manifest["sets"]] == [100, 0]
    assert "perfect translation" not in capsys.readouterr().err
