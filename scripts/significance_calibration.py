#!/usr/bin/env python
"""Simulate how often the tests call a difference significant, where the truth is known.

Simulated runs are put together from real systems' sentence statistics, so nothing is scored twice.
Each batch of simulations shares its resampling weights, as the systems of one comparison do.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
from sacrebleu.significance import _compute_p_value
from scipy.special import stdtr

from fairseq_caps.display import tables
from fairseq_caps.scoring import significance
from fairseq_caps.scoring.inputs import Text, Texts, load
from fairseq_caps.scoring.metrics.bleu import Bleu
from fairseq_caps.scoring.scores import score
from fairseq_caps.scoring.significance import Array, Counts, sentence_test
from fairseq_caps.scoring.tables import figure

_BATCH = 50
# A run with nothing special about it garbles this share of its sentences, so that a better run has
# room to garble fewer.
_GARBLED = 0.25
_CORRELATED = 0.8
_HEADINGS = {
    "bootstrap": "Default test",
    "paired": "Paired seeds",
    "welch": "Welch's t",
    "randomization": "Randomisation",
    "plain": "Plain bootstrap over seeds",
    "sacrebleu": "sacrebleu's bootstrap",
}


def sacrebleu_p(delta: float, resampled: Array) -> float:
    """Apply the formula of `sacrebleu --paired-bs`, which centres the absolute differences."""
    sizes = np.abs(resampled)
    return _compute_p_value(sizes - sizes.mean(), abs(delta))


def welch_p(delta: float, parts: Sequence[tuple[float, int]]) -> float:
    """Apply Welch's t to the default test's variances, to show what that test's caution costs."""
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    return 2 * float(stdtr(freedom, -abs(delta) / math.sqrt(variance)))


class Simulator:
    """Makes pairs of systems from two real ones, X and Y, by swapping sentences at random."""

    def __init__(self, x: Text, y: Text, references: Texts, resamples: int, seed: int) -> None:
        self.resamples, self.rng = resamples, np.random.default_rng(seed)
        inputs = load({"x": [x], "y": [y]}, references, None, None)
        texts = [runs[0].lines for runs in inputs.systems.values()]
        texts += [[" ".join(self.rng.permutation(line.split())) for line in run] for run in texts]
        scores = score({"pool": texts}, [ref.lines for ref in inputs.references])
        self.pool = scores._statistics("pool")[Bleu]  # X, Y, X garbled, Y garbled
        clean, garbled = self.pool[:2].sum((0, 1)), self.pool[2:].sum((0, 1))
        low, high = (Bleu.score(clean + s * (garbled - clean)) for s in (0.15, 0.35))
        self.slope = float(low - high) / 0.2  # BLEU lost per share garbled

    def _pairs(
        self,
        total: int,
        seeds: tuple[int, int],
        spread: float = 0.0,
        gain: float = 0.0,
        correlation: float = 0.0,
        lopsided: bool = False,
    ) -> Iterator[tuple[Counts, Array, Array]]:
        """Yield each pair's counts (R, N, K), BLEU (R,) and BLEU in each resample (R, B)."""
        side = np.repeat([0, 1], seeds)
        _, sentences, width = self.pool.shape
        for start in range(0, total, _BATCH):
            count = min(_BATCH, total - start)
            garbled = np.zeros((count, len(side), sentences), bool)
            if seeds != (1, 1):
                luck = self.rng.normal(size=(count, len(side)))
                coins = self.rng.random(garbled.shape, np.float32)
                if correlation:  # a seed's two runs share some of their luck, and of their coins
                    first, second = np.split(luck, 2, 1)
                    first_coins, second_coins = np.split(coins, 2, 1)
                    second[:] = correlation * first + math.sqrt(1 - correlation**2) * second
                    shared = self.rng.random(sentences) < correlation
                    np.copyto(second_coins, first_coins, where=shared)
                quality = (side - 0.5) * gain + spread * luck * (1 - side * lopsided)
                garbled = coins < (_GARBLED - quality / self.slope)[..., None]
            # For each sentence, one side has X and the other Y.
            is_y = self.rng.integers(2, size=(count, 1, sentences)) ^ side[:, None]
            places = (is_y + 2 * garbled).reshape(-1, sentences) * sentences + np.arange(sentences)
            rows = self.pool.reshape(-1, width).take(places, axis=0)
            scores = Bleu.score(np.einsum("rnk->rk", rows))
            draws = significance.bootstrap(rows, Bleu.score, self.resamples, self.rng).T
            yield from zip(*(np.split(part, count) for part in (rows, scores, draws)), strict=True)

    def single_runs(self, pairs: int, *, randomization: bool = False) -> dict[str, float]:
        """Return the share of equally good pairs of runs that each test calls significant."""
        trials = []
        for rows, scores, draws in self._pairs(pairs, (1, 1)):
            delta, deltas = scores[1] - scores[0], draws[1] - draws[0]
            p = {
                "bootstrap": sentence_test(delta, deltas).p,
                "sacrebleu": sacrebleu_p(delta, deltas),
            }
            if randomization:
                null = significance.shuffled_differences(
                    rows[:1], rows[1:], Bleu.score, self.resamples, self.rng
                )
                p["randomization"] = significance.two_sided_p(null, delta)
            trials.append(p)
        return _rates(trials)

    def seeded_runs(
        self,
        pairs: int,
        seeds: tuple[int, int],
        spread: float,
        gain: float = 0.0,
        correlation: float = 0.0,
        lopsided: bool = False,
    ) -> dict[str, float]:
        """Do the same with several runs a side, whose quality has `spread` BLEU of deviation.

        If `lopsided`, only the first system's runs vary. The second is better by about `gain` BLEU.
        The result also holds the mean ("delta") and the standard deviation ("error") of the
        differences that came out.
        """
        trials, deltas = [], []
        for _, scores, draws in self._pairs(pairs, seeds, spread, gain, correlation, lopsided):
            base, other = np.split(scores, [seeds[0]])
            before, after = np.split(draws, [seeds[0]])
            resampled = after.mean(0) - before.mean(0)
            delta, _, p = significance.seed_test(base, other, resampled)
            welch = welch_p(delta, significance.variance_parts(base, other, resampled))
            plain = sentence_test(delta, self._over_seeds(after) - self._over_seeds(before)).p
            theirs = sacrebleu_p(other[0] - base[0], after[0] - before[0])
            trials.append({"bootstrap": p, "welch": welch, "plain": plain, "sacrebleu": theirs})
            if len(base) == len(other):
                paired = significance.paired_seed_test(other - base, (after - before).T)
                trials[-1]["paired"] = paired.p
            deltas.append(delta)
        return _rates(trials) | {"delta": float(np.mean(deltas)), "error": float(np.std(deltas))}

    def _over_seeds(self, draws: Array) -> Array:
        """Count seeds the plain way, by resampling them with the sentences: (R, B) -> (B,)."""
        picks = self.rng.integers(len(draws), size=draws.shape)
        return np.take_along_axis(draws, picks, axis=0).mean(0)


def _rates(trials: list[dict[str, float]]) -> dict[str, float]:
    return {test: fmean(p[test] <= significance.ALPHA for p in trials) for test in trials[0]}


def table(simulator: Simulator, pairs: int, spreads: Sequence[float]) -> tables.Table:
    def row(labels: list[str], truth: str, rates: dict[str, float]) -> list[str]:
        return [*labels, truth, *(figure(rates.get(test), ".1%") for test in _HEADINGS)]

    rows = [row(["1 and 1", "", ""], "none", simulator.single_runs(pairs, randomization=True))]
    powers = []
    for seeds in ((2, 2), (2, 5), (3, 3), (3, 5), (5, 5)):
        for correlation in (0, _CORRELATED) if seeds[0] == seeds[1] else (0,):
            for spread in spreads:
                labels = [f"{seeds[0]} and {seeds[1]}", f"{correlation:g}", f"{spread:g}"]
                null = simulator.seeded_runs(pairs, seeds, spread, 0, correlation)
                rows.append(row(labels, "none", null))
                if seeds == (5, 5) or (seeds[0] == seeds[1] and spread == max(spreads)):
                    gain = 3 * null["error"]
                    real = simulator.seeded_runs(pairs, seeds, spread, gain, correlation)
                    truth = f"{real['delta']:.2f} BLEU, {real['delta'] / real['error']:.1f} SE"
                    powers.append(row(labels, truth, real))
    for seeds in ((2, 2), (2, 3), (2, 5), (3, 3), (3, 5), (5, 5)):
        null = simulator.seeded_runs(pairs, seeds, max(spreads), lopsided=True)
        rows.append(
            row([f"{seeds[0]} and {seeds[1]}", "0", f"{max(spreads):g} and 0"], "none", null)
        )
    return tables.Table(
        f"Share of {pairs:,} simulated pairs significant at 0.05 ({simulator.pool.shape[1]:,} "
        f"sentences, {simulator.resamples:,} resamples)",
        ["Seeds", "Correlation", "Spread of runs", "True difference", *_HEADINGS.values()],
        [*rows, *powers],
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("systems", nargs=2, metavar="SYSTEM", help="a real system's output")
    parser.add_argument("--ref", action="append", required=True)
    parser.add_argument("--pairs", type=int, default=5000, help="simulations for each row")
    parser.add_argument("--resamples", type=int, default=500)
    parser.add_argument(
        "--spreads",
        type=float,
        nargs="+",
        default=[0, 0.8, 1.5],
        help="standard deviations of the runs' quality, in BLEU",
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if args.pairs < 2 or args.resamples < 100 or args.seed < 0 or min(args.spreads) < 0:
        parser.error("it takes 2 pairs and 100 resamples or more, and no negative seed or spread")
    x, y = args.systems
    simulator = Simulator(x, y, args.ref, args.resamples, args.seed)
    print(tables.markdown(table(simulator, args.pairs, args.spreads)))


if __name__ == "__main__":
    main()
