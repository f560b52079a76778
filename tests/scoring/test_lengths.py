"""Scores by source length, and translations that differ in length from the baseline's."""

import csv
import io

import pytest
from sacrebleu.metrics import BLEU

from fairseq_caps.scoring import compare, compare_scores, score, tables

pytestmark = pytest.mark.filterwarnings("ignore:the translations of")

SOURCE = ["w"] * 50 + ["w " * 15] * 49 + ["w " * 25] * 61


@pytest.fixture(scope="module")
def corpus(make_corpus):
    return make_corpus(len(SOURCE))


@pytest.mark.parametrize(("seeds", "paired"), [(1, False), (3, False), (3, True)])
def test_a_bucket_gets_the_interval_of_its_sentences_alone(corpus, seeds, paired):
    runs = {name: [corpus.system(f"{name}{seed}") for seed in range(seeds)] for name in "ab"}
    options = {"paired_seeds": paired, "resamples": 200}
    result = compare(runs, [corpus.ref], source=SOURCE, **options)
    longest = {name: [run[99:] for run in runs[name]] for name in runs}
    alone = compare(longest, [corpus.ref[99:]], **options)["b"]
    bucket = result.by_length[-1]
    assert (bucket.ci, bucket.chrf_ci) == ({"b": alone.ci}, {"b": alone.chrf_ci})
    assert bucket.delta == {"b": pytest.approx(alone.delta)}
    table, (low, high) = tables.length_table(result), alone.ci
    test = [f"{alone.delta:+.2f}", f"[{low:+.2f}, {high:+.2f}]"]
    assert table.rows[-1] == ["21-30, b", "61", f"{alone.bleu:.2f}", *test]
    assert ("sentences and seeds" in table.notes[0]) == (seeds > 1)
    row = list(csv.DictReader(io.StringIO(result.format("csv"))))[-1]
    assert (float(row["ci_low"]), float(row["ci_high"])) == alone.ci


def test_a_small_bucket_has_no_interval_and_no_row(corpus):
    scores = score({name: [corpus.system(name)] for name in "ab"}, [corpus.ref], source=SOURCE)
    result = compare_scores(scores, resamples=100)
    assert [(b.sentences, bool(b.ci)) for b in result.by_length] == [
        (50, True),
        (49, False),
        (61, True),
    ]
    table = tables.length_table(result)
    assert [row[0] for row in table.rows] == ["0-10, a", "0-10, b", "21-30, a", "21-30, b"]
    assert table.notes[-1].endswith("left out: 11-20 has 49.")


def test_the_scores_say_why_there_is_no_table_of_lengths(corpus):
    text = compare({"a": [corpus.ref[:9]]}, [corpus.ref[:9]], source=SOURCE[:9]).format()
    assert "by source length" not in text
    assert "left out: 0-10 has 9." in text


@pytest.mark.parametrize(("words", "flagged"), [(9, False), (11, True), (-11, True)])
def test_a_difference_in_length_of_over_one_percent_is_flagged(words, flagged):
    reference = [" ".join(f"w{line}x{word}" for word in range(10)) for line in range(100)]
    changed = [f"{line} ja" if words > 0 else line[: line.rindex(" ")] for line in reference]
    other = changed[: abs(words)] + reference[abs(words) :]
    result = compare_scores(score({"a": [reference], "b": [other]}, [reference]), resamples=100)
    expected = BLEU().corpus_score(other, [reference]).ratio - 1
    assert [system.length_difference for system in result.systems] == [
        None,
        pytest.approx(expected),
    ]
    assert ("length" in {notice.code for notice in result.warnings}) == flagged
    assert (f"b ({expected:+.1%}) differ in length" in result.format()) == flagged


def test_an_empty_baseline_has_no_length_to_differ_from(corpus):
    scores = score({"a": [[""] * len(SOURCE)], "b": [corpus.ref]}, [corpus.ref])
    assert compare_scores(scores, resamples=100)["b"].length_difference is None
