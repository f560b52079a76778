import itertools
import statistics
import tracemalloc

import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from scipy import stats

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import compare, compare_scores, holm, score, significance
from fairseq_caps.scoring.metrics.bleu import Bleu

TESTS = ("bootstrap", "randomization")


@pytest.fixture(scope="module")
def scores(corpus):
    runs = [corpus.system(n) for n in range(3)]
    systems = {
        "base": runs,
        "reordered": runs[::-1],
        "better": [corpus.system(n, 0.22) for n in range(3, 8)],
        "one": [corpus.system(8)],
        "copy": [corpus.system(8)],
        "other": [corpus.system(9, 0.25)],
    }
    return score(systems, [corpus.ref])


def versus(scores, *names, **options):
    return compare_scores(scores, systems=names, **{"resamples": 2000, **options})[names[1]]


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("names", [("one", "copy"), ("base", "reordered")])
def test_a_copy_gives_exactly_one(scores, names, test):
    result = versus(scores, *names, test=test)
    assert (result.delta, result.p, result.p_holm, result.chrf_p) == (0, 1, 1, 1)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("names", [("one", "other"), ("base", "better"), ("one", "better")])
def test_exchanging_the_sides_changes_only_the_sign(scores, names, test):
    there, back = versus(scores, *names, test=test), versus(scores, *names[::-1], test=test)
    assert there.delta == -back.delta > 0
    assert there.p == pytest.approx(back.p)
    assert there.ci == pytest.approx((-back.ci[1], -back.ci[0]))
    assert there.seed_variance == (test == "bootstrap" and "one" not in names)


def test_results_depend_on_the_seed_and_not_on_other_systems(scores):
    alone, among = versus(scores, "one", "other"), versus(scores, "one", "other", "base", "better")
    assert (alone.ci, alone.p) == (among.ci, among.p)
    assert alone.ci != versus(scores, "one", "other", seed=1).ci


def test_the_bootstrap_is_sacrebleu_on_resampled_text(corpus, scores):
    found = significance.bootstrap(
        scores._statistics("one")[Bleu], Bleu.score, 5, np.random.default_rng(0)
    )
    text = np.array([corpus.system(8), corpus.ref], dtype=object)
    picks = np.random.default_rng(0).integers(60, size=(5, 60))
    expected = [BLEU().corpus_score(list(text[0, p]), [list(text[1, p])]).score for p in picks]
    assert found[:, 0] == pytest.approx(expected)


def test_randomisation_approaches_the_exact_test(make_corpus):
    corpus = make_corpus(7)
    a, b = corpus.system(0, 0.4), corpus.system(1, 0.25)
    bleu = BLEU(references=[corpus.ref])
    sizes = []
    for dealt in itertools.product(*(((x, y), (y, x)) for x, y in zip(a, b, strict=True))):
        first, second = (bleu.corpus_score(side, None).score for side in zip(*dealt, strict=True))
        sizes.append(abs(first - second))
    exact = statistics.mean(size >= sizes[0] for size in sizes)
    both = score({"a": [a], "b": [b]}, [corpus.ref])
    found = versus(both, "a", "b", test="randomization", resamples=20_000)
    assert found.p == pytest.approx(exact, abs=0.01)


def test_the_interval_leaves_out_zero_just_when_p_is_small():
    rng = np.random.default_rng(0)
    for resamples in (100, 119, 1000):
        errors = rng.normal(size=resamples)
        for delta in np.linspace(1.5, 2.5, 300):
            result = significance.sentence_test(delta, delta + errors)
            assert (result.ci[0] > 0) == (result.p <= 0.05)


def test_with_one_steady_side_the_seed_test_is_students():
    base, other = np.full(3, 30.5), np.array([31.0, 32.5, 31.9, 31.1, 33.0])
    result = significance.seed_test(base, other, np.zeros(100))
    student = stats.ttest_1samp(other - 30.5, 0)
    assert result.p == pytest.approx(student.pvalue)
    assert result.ci == pytest.approx(tuple(student.confidence_interval()))


@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (3, 5)])
@pytest.mark.parametrize("spreads", [(1.5, 0), (1.5, 0.5), (1.5, 1.5)])
def test_the_seed_test_keeps_its_level_with_unequal_spreads(seeds, spreads):
    rng, sentences = np.random.default_rng(0), 0.3
    base, other = (rng.normal(0, s, (40_000, n)) for s, n in zip(spreads, seeds, strict=True))
    delta = other.mean(1) - base.mean(1) + rng.normal(0, sentences, len(base))
    parts = [(side.var(1, ddof=1) / side.shape[1], side.shape[1] - 1) for side in (base, other)]
    margin = significance.unpaired_margin([*parts, (sentences**2, 9999)], 0.05)
    assert np.mean(abs(delta) > margin) <= 0.053


@pytest.mark.parametrize("spreads", [(1, 0.01), (1, 0.3), (1, 1), (0.1, 1)])
@pytest.mark.parametrize("seeds", [(2, 3), (2, 5), (2, 20)])
def test_two_seeds_against_more_hold_their_level(seeds, spreads):
    rng = np.random.default_rng(0)
    sides = [rng.normal(0, sd, (20_000, count)) for count, sd in zip(seeds, spreads, strict=True)]
    parts = [(side.var(1, ddof=1) / side.shape[1], side.shape[1] - 1) for side in sides]
    margins = significance.unpaired_margin(parts, 0.05)
    assert np.mean(np.abs(sides[1].mean(1) - sides[0].mean(1)) > margins) < 0.055
    for base, other, margin in list(zip(*sides, margins, strict=True))[:20]:
        shift = base.mean() - other.mean() + margin
        found = significance.seed_test(base, other + shift, np.zeros(100))
        assert (found.p, found.ci[0]) == pytest.approx((0.05, 0), abs=1e-6)


def test_against_steady_seeds_two_get_the_one_sample_test():
    found = significance.seed_test(np.array([30.0, 31.0]), np.full(5, 34.0), np.zeros(100))
    assert found.p == pytest.approx(stats.ttest_1samp([30, 31], 34).pvalue)


def test_a_caption_names_the_one_test_of_each_system(scores):
    def caption(*names):
        return compare_scores(scores, systems=names, resamples=100).to_dict()["notes"][0]

    assert "by Banerjee's bound on t (100 resamples" in caption("base", "better")
    assert "bootstrap" not in caption("base", "better")
    assert "better, and by paired bootstrap for one" in caption("base", "better", "one")


def test_without_seed_variance_the_seed_test_is_the_normal_one():
    resampled = np.random.default_rng(0).normal(1, 0.5, 10_000)
    result = significance.seed_test(np.zeros(3), np.ones(3), resampled)
    assert result.p == pytest.approx(2 * stats.norm.sf(1 / resampled.std()), abs=1e-3)


def test_one_lucky_seed_is_not_a_gain(corpus):
    lucky = [corpus.system(3, 0.02), corpus.system(4), corpus.system(5)]
    scores = score({"a": [corpus.system(n) for n in range(3)], "b": lucky}, [corpus.ref])
    assert versus(scores, "a", "b", test="randomization").p < 0.01
    result = versus(scores, "a", "b")
    assert result.p > 0.2
    each = [BLEU().corpus_score(run, [corpus.ref]).score for run in lucky]
    assert result.bleu_seeds == pytest.approx(each)
    assert (result.bleu, result.bleu_sd) == pytest.approx((np.mean(each), statistics.stdev(each)))


def test_one_sentence_proves_nothing():
    with pytest.warns(UserWarning, match="differ on only 1 of"):
        result = compare({"a": [["x y"]], "b": [["a b c d"]]}, [["a b c d"]])
    assert (result["b"].delta, result["b"].p) == (100, 1)


@pytest.mark.parametrize("test", TESTS)
def test_the_mean_of_test_sets_is_resampled_within_each(scores, make_corpus, test):
    single = versus(scores, "one", "other", test=test, resamples=10_000)
    small = make_corpus(20, seed=1)
    tied = score({"other": [small.system(0)], "one": [small.system(0)]}, [small.ref])
    halved = versus([scores, tied], "one", "other", test=test, resamples=10_000)
    assert halved.delta == pytest.approx(single.delta / 2)
    assert halved.ci == pytest.approx(np.divide(single.ci, 2))
    assert halved.p == single.p
    # Independent resampling: the error falls by the root of the number of sets.
    fourfold = versus([scores] * 4, "one", "other", test=test, resamples=10_000)
    assert np.ptp(fourfold.ci) == pytest.approx(np.ptp(single.ci) / 2, rel=0.05)
    assert fourfold.p < single.p


def test_more_test_sets_do_not_average_the_seeds_away(scores):
    result = compare_scores([scores] * 30, systems=["base", "better"], resamples=200)
    welch = stats.ttest_ind(*(s.bleu_seeds for s in result.systems), equal_var=False)
    seeds_alone = abs(result["better"].delta / welch.statistic)
    assert np.ptp(result["better"].ci) / 2 > 1.96 * seeds_alone


def test_test_sets_must_agree(scores, corpus):
    def other(**options):
        return score({"base": [corpus.ref], "one": [corpus.ref]}, [corpus.ref], **options)

    for sets, names, message in [
        ([scores, other()], ["base", "one"], "same seeds on every test set, but has 3, 1"),
        ([scores, other()], None, "no system is named reordered"),
        ([scores, other(lowercase=True)], ["one"], "one protocol"),
        (scores, ["one", "one"], "different names"),
        ([], None, "no test set"),
    ]:
        with pytest.raises(UsageError, match=message):
            compare_scores(sets, systems=names)


def test_holm(scores):
    assert holm([0.04, 0.01, 0.03, 0.005, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.6])
    assert holm([0.7, 0.8]) == [1, 1]
    others = compare_scores(scores, resamples=500).systems[1:]
    assert [s.p_holm for s in others] == holm([s.p for s in others])
    assert [s.chrf_p_holm for s in others] == holm([s.chrf_p for s in others])


@pytest.mark.slow
def test_large_sums_are_exact_and_memory_is_bounded():
    rows = np.full((2, 30_000, 10), 1001, np.int32)
    tracemalloc.start()
    try:
        sums = significance.bootstrap(rows, lambda s: s[..., 0], 600, np.random.default_rng(0))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (sums == 30_030_000).all()
    assert peak < 8 * 600 * 30_000  # less than all the weights at once
