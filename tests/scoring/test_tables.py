"""What a run's report asks of the tables, beyond what `compare` prints."""

import dataclasses

import pytest

from fairseq_caps.scoring import compare_scores, score, tables

PROTOCOL = "protocol sacrebleu (cased, tokeniser 13a)"


@pytest.fixture(scope="module")
def scores(corpus):
    systems = {name: [corpus.system(name)] for name in "abc"}
    return score(systems, [corpus.ref], source=corpus.ref)


@pytest.mark.parametrize(
    ("names", "headings"),
    [
        ("a", []),
        ("ab", ["BLEU diff.", "95% interval", "p", "chrF p"]),
        ("abc", ["BLEU diff.", "95% interval", "p", "Holm p", "chrF Holm p"]),
    ],
)
def test_a_table_with_a_subject_always_shows_the_seeds(scores, names, headings):
    result = compare_scores(scores, systems=list(names), resamples=100, length_bins=[20])
    table = tables.score_table(result, subject="The endpoint: news")
    assert table.caption == f"The endpoint: news, {PROTOCOL}"
    assert table.header == ["System", "Seeds", "BLEU", "chrF", *headings]
    assert table.rows[0][:2] + table.rows[0][4:] == ["a", "1", *[""] * len(headings)]
    caption = tables.length_table(result, subject="on news").caption
    assert caption == f"BLEU by source length in words, on news, {PROTOCOL}"


def test_systems_that_were_scored_apart_show_no_test(scores):
    alone = [compare_scores(scores, systems=[name]) for name in "ab"]
    result = dataclasses.replace(alone[0], systems=tuple(one.systems[0] for one in alone))
    table = tables.score_table(result)
    assert table.header == ["System", "BLEU", "chrF"]
    assert [note.split(":")[0] for note in table.notes] == ["BLEU signature", "chrF signature"]
    assert result.to_dict()["notes"] == []


def test_cells():
    assert [tables.figure(None), tables.figure(1234, "+,d")] == ["", "+1,234"]
    assert tables.mean_and_sd(None, None) == ""
    assert tables.mean_and_sd(1, 0.25, ".3f") == "1.000 ± 0.250"
    assert [tables.p_value(p) for p in (1e-5, 1 / 10_001, 1)] == ["<0.0001", "0.0001", "1.0000"]
