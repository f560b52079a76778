"""The test of paired seeds, the power of the tests, and the test of the loss."""

import numpy as np
import pytest
from scipy import stats

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import compare, compare_scores, score, significance
from fairseq_caps.scoring.differences import compare_losses
from fairseq_caps.scoring.power import Noise, Side


def experiment(rng, seeds, shared, scatter, luck, delta=0.0):
    """Seeds' scores and their resamples, from these deviations of the three sources of noise."""
    scores = delta + rng.normal(0, shared) + rng.normal(0, np.hypot(scatter, luck), seeds)
    return scores, scores + rng.normal(0, shared, (300, 1)) + rng.normal(0, scatter, (300, seeds))


@pytest.mark.parametrize("seeds", [2, 3, 5, 40])
def test_with_no_noise_from_the_sentences_it_is_the_paired_t_test(seeds):
    base, other = np.random.default_rng(seeds).normal([[0], [1]], 1, (2, seeds))
    found = significance.paired_seed_test(other - base, np.tile(other - base, (100, 1)))
    expected = stats.ttest_rel(other, base)
    assert found.p == pytest.approx(expected.pvalue, rel=1e-4)
    assert found.ci == pytest.approx(tuple(expected.confidence_interval()), rel=1e-4)


def test_with_no_noise_from_the_seeds_it_is_the_normal_test():
    resampled = np.random.default_rng(0).normal(1, 0.5, (1000, 1)).repeat(3, 1)
    found = significance.paired_seed_test(np.ones(3), resampled)
    assert found.p == pytest.approx(2 * stats.norm.sf(1 / resampled[:, 0].std(ddof=1)))


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [2, 5])
@pytest.mark.parametrize("noise", [(1, 0, 0), (0, 1, 0), (1, 1, 2), (1, 1, 6), (0, 0, 1)])
def test_false_positives(seeds, noise):
    rng = np.random.default_rng(0)
    found = [significance.paired_seed_test(*experiment(rng, seeds, *noise)) for _ in range(2000)]
    assert np.mean([one.p <= 0.05 for one in found]) <= 0.05 + 2.5 * (0.05 * 0.95 / 2000) ** 0.5
    assert all((one.p <= 0.05) == (one.ci[0] * one.ci[1] > 0) for one in found)


@pytest.mark.slow
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(("seeds", "alpha"), [(3, 0.05), (6, 0.01)])
def test_the_detectable_difference_is_found_four_times_in_five(paired, seeds, alpha):
    rng, found = np.random.default_rng(0), []
    sides = (Side(seeds, 0.3**2 + 0.4**2, 0.3**2),) * (1 if paired else 2)
    delta = Noise(0.2**2, sides).detectable(alpha)
    for _ in range(1500):
        other, resampled = experiment(rng, seeds, 0.2, 0.3, 0.4, delta)
        if paired:
            found.append(significance.paired_seed_test(other, resampled).p)
        else:
            base, before = experiment(rng, seeds, 0, 0.3, 0.4)
            found.append(significance.seed_test(base, other, (resampled - before).mean(1)).p)
    assert np.mean(np.array(found) <= alpha) == pytest.approx(0.8, abs=0.03)


def test_seeds_needed_are_those_of_the_t_test_unless_the_sentences_forbid():
    # Cohen's tables: an effect of half a deviation needs 34 pairs, or 64 in each of two groups.
    assert Noise(0, (Side(3, 1, 0),)).seeds_needed(0.05) == 34
    assert Noise(0, (Side(3, 1, 0),) * 2).seeds_needed(0.05) == 64 + 1  # the bound's caution
    limit = 0.5 / (1.96 + 0.8416)
    assert Noise((0.95 * limit) ** 2, (Side(3, 0.01, 0),)).seeds_needed(0.05) > 2
    assert Noise((1.01 * limit) ** 2, (Side(3, 0.01, 0),)).seeds_needed(0.05) is None
    assert Noise(limit**2, ()).detectable(0.05) == pytest.approx(0.5, rel=1e-3)


def test_pairing_takes_out_what_a_seed_does_to_both_systems(corpus):
    base = [corpus.system(seed, errors) for seed, errors in enumerate((0.2, 0.3, 0.4, 0.5))]
    other = [[*corpus.ref[:15], *run[15:]] for run in base]
    scores = score({"base": base, "other": other, "reversed": other[::-1]}, [corpus.ref])
    apart, paired = (compare_scores(scores, paired_seeds=on, resamples=500) for on in (False, True))
    assert paired["other"].delta == pytest.approx(apart["other"].delta)
    assert paired["other"].p < 0.05 < min(apart["other"].p, paired["reversed"].p)
    assert paired["other"].detectable < apart["other"].detectable / 2
    assert "paired seed by seed" in str(paired)
    assert paired.to_dict()["paired_seeds"]
    note = f"80% chance of detecting a true difference of {apart['other'].detectable:.2f} BLEU"
    assert note in " ".join(str(apart).split())
    assert "detecting 0.5 BLEU would take a larger test set" in " ".join(str(apart).split())


def test_what_cannot_be_paired_is_refused(corpus):
    runs = [corpus.system(seed) for seed in range(3)]
    with pytest.raises(UsageError, match="a has 3 and b has 2"):
        compare({"a": runs, "b": runs[:2]}, [corpus.ref], paired_seeds=True)
    with pytest.raises(UsageError, match="cannot pair them"):
        compare({"a": runs, "b": runs}, [corpus.ref], paired_seeds=True, test="randomization")
    copy = compare({"a": runs, "b": runs}, [corpus.ref], paired_seeds=True)["b"]
    assert (copy.delta, copy.p, copy.detectable) == (0, 1, None)


def test_the_loss_is_bits_over_tokens_and_a_mean_over_sets():
    rng = np.random.default_rng(0)
    tokens = [rng.integers(5, 30, size) for size in (80, 200)]
    base = [rng.uniform(2, 4, (3, len(one))) * one for one in tokens]
    lower = [bits - 0.1 * one for bits, one in zip(base, tokens, strict=True)]

    def sets(system):
        pairs = zip(system, tokens, strict=True)
        return [[list(zip(seed, one, strict=True)) for seed in bits] for bits, one in pairs]

    systems = {"base": sets(base), "lower": sets(lower), "copy": sets(base)}
    first, better, copy = compare_losses(systems, paired_seeds=True).values()
    means = [bits.sum(1) / one.sum() for bits, one in zip(base, tokens, strict=True)]
    assert first.seeds == pytest.approx(np.mean(means, 0), abs=1e-4)
    assert (first.p, copy.p) == (None, 1)
    assert (better.delta, *better.ci) == pytest.approx([-0.1] * 3, abs=1e-3)
    assert better.p_holm < 0.001


@pytest.mark.parametrize("paired", [False, True])
def test_the_limit_of_the_test_set_does_not_depend_on_what_seeds_share(paired):
    rng = np.random.default_rng(0)
    shared, own, twin = rng.normal(0, 0.2, (5000, 1)), *rng.normal(0, 0.4, (2, 5000, 3))
    base, other = (np.zeros(3), twin), (np.ones(3), shared + twin + own / 4)
    assert Noise.of(base, other, paired=paired).sentences == pytest.approx(0.2**2, rel=0.1)
