"""How often the tests call a difference significant, in simulations where the truth is known.

Simulated runs are put together from real systems' sentence statistics, so nothing is scored twice.
Each batch of simulations shares its resampling weights, as the systems of one comparison do.
"""

import argparse
from collections.abc import Iterator, Sequence

import numpy as np
from sacrebleu.significance import _compute_p_value

from fairseq_caps.display import tables
from fairseq_caps.scoring import significance
from fairseq_caps.scoring.inputs import Text, Texts, load
from fairseq_caps.scoring.metrics.bleu import Bleu
from fairseq_caps.scoring.scores import score
from fairseq_caps.scoring.significance import Array, Counts

_BATCH = 50
# A run with nothing special about it garbles this share of its sentences, so that a better run has
# room to garble fewer.
_GARBLED = 0.25


def sacrebleu_p(delta: float, resampled: Array) -> float:
    """The formula of `sacrebleu --paired-bs`, which centres the differences' absolute values."""
    sizes = np.abs(resampled)
    return _compute_p_value(sizes - sizes.mean(), abs(delta))


class Simulator:
    """Makes pairs of systems from two real ones, X and Y, by swapping sentences at random."""

    def __init__(
        self, x: Text, y: Text, references: Texts, *, resamples: int = 500, seed: int = 0
    ) -> None:
        self.reset(resamples=resamples, seed=seed)
        given = load({"x": [x], "y": [y]}, references, None, None)
        texts = [runs[0].lines for runs in given.systems.values()]
        texts += [[self._garble(line) for line in lines] for lines in texts]
        scores = score({"pool": texts}, [ref.lines for ref in given.references])
        # X, Y, X garbled, Y garbled
        self.pool = scores._statistics("pool")[..., scores._scorers[Bleu].columns].copy()
        self.sentences = self.pool.shape[1]
        clean, garbled = self.pool.reshape(2, -1, Bleu.width).sum(1)
        low, high = (Bleu.score(clean + s * (garbled - clean)) for s in (0.15, 0.35))
        self.slope = float(low - high) / 0.2  # BLEU lost per share garbled

    def reset(self, *, resamples: int, seed: int) -> None:
        self.resamples, self.rng = resamples, np.random.default_rng(seed)

    def _garble(self, line: str) -> str:
        return " ".join(self.rng.permutation(line.split()))

    def _rows(self, choices: np.ndarray) -> Counts:
        """(..., N) places in the pool -> (runs, N, K)"""
        flat = choices.reshape(-1, self.sentences) * self.sentences + np.arange(self.sentences)
        return self.pool.reshape(-1, Bleu.width).take(flat, axis=0)

    def _swaps(self, count: int) -> np.ndarray:
        """(count, 2, N): which of X and Y each side of a pair has for each sentence."""
        first = self.rng.integers(2, size=(count, self.sentences))
        return np.stack([first, 1 - first], axis=1)

    def _resample(self, rows: Counts) -> tuple[Array, Array]:
        """Each run's BLEU (R,), and that in each resample (R, B)."""
        (resampled,) = significance.bootstrap(rows, [Bleu.score], self.resamples, self.rng)
        return Bleu.score(np.einsum("rnk->rk", rows)), resampled.T

    def single_runs(self, pairs: int, *, randomization: bool = False) -> dict[str, float]:
        """The share of `pairs` no-difference pairs that each test calls significant."""
        found = []
        for count in _batches(pairs):
            rows = self._rows(self._swaps(count))
            scores, resampled = self._resample(rows)
            for base in range(0, len(rows), 2):
                delta = scores[base + 1] - scores[base]
                deltas = resampled[base + 1] - resampled[base]
                p = {
                    "bootstrap": significance.sentence_test(delta, deltas).p,
                    "sacrebleu": sacrebleu_p(delta, deltas),
                }
                if randomization:
                    (null,) = significance.shuffled_differences(
                        rows[[base]], rows[[base + 1]], [Bleu.score], self.resamples, self.rng
                    )
                    p["randomization"] = significance.two_sided_p(null, delta)
                found.append(p)
        return _rates(found)

    def seeded_runs(
        self, pairs: int, seeds: tuple[int, int], spread: float, gain: float = 0.0
    ) -> dict[str, float]:
        """The same with several runs a side, whose quality has `spread` BLEU of deviation.

        The second system is better by about `gain` BLEU. The result also holds the mean ("delta")
        and the standard deviation ("error") of the differences that came out.
        """
        side = np.repeat([0, 1], seeds)
        found, differences = [], []
        for count in _batches(pairs):
            quality = self.rng.normal((side - 0.5) * gain, spread, (count, len(side)))
            coins = self.rng.random((count, len(side), self.sentences), np.float32)
            garbled = coins < (_GARBLED - quality / self.slope)[..., None]
            scores, resampled = self._resample(
                self._rows(self._swaps(count)[:, side] + 2 * garbled)
            )
            for runs, draws in zip(
                np.split(scores, count), np.split(resampled, count), strict=True
            ):
                base, other = np.split(runs, [seeds[0]])
                sides = np.split(draws, [seeds[0]])
                result = significance.seed_test(base, other, sides[1].mean(0) - sides[0].mean(0))
                differences.append(result.delta)
                plain = self._over_seeds(sides[1]) - self._over_seeds(sides[0])
                found.append(
                    {
                        "bootstrap": result.p,
                        "plain": significance.sentence_test(result.delta, plain).p,
                        "sacrebleu": sacrebleu_p(other[0] - base[0], sides[1][0] - sides[0][0]),
                    }
                )
        truth = {"delta": float(np.mean(differences)), "error": float(np.std(differences))}
        return {**_rates(found), **truth}

    def _over_seeds(self, draws: Array) -> Array:
        """The plain way to count seeds: resample them along with the sentences. (R, B) -> (B,)"""
        picks = self.rng.integers(len(draws), size=draws.shape)
        return np.take_along_axis(draws, picks, axis=0).mean(0)


def _batches(total: int) -> Iterator[int]:
    return (min(_BATCH, total - start) for start in range(0, total, _BATCH))


def _rates(p_values: list[dict[str, float]]) -> dict[str, float]:
    return {
        test: float(np.mean([p[test] <= significance.ALPHA for p in p_values]))
        for test in p_values[0]
    }


def table(simulator: Simulator, pairs: int, spreads: Sequence[float]) -> tables.Table:
    def row(seeds: str, spread: str, truth: str, rates: dict[str, float]) -> list[str]:
        tests = ("bootstrap", "randomization", "plain", "sacrebleu")
        return [seeds, spread, truth, *(f"{rates[t]:.1%}" if t in rates else "" for t in tests)]

    rows = [row("1 and 1", "", "none", simulator.single_runs(pairs, randomization=True))]
    powers = []
    for seeds in ((2, 2), (3, 3), (3, 5), (5, 5)):
        for spread in spreads:
            labels = f"{seeds[0]} and {seeds[1]}", f"{spread:g}"
            null = simulator.seeded_runs(pairs, seeds, spread)
            rows.append(row(*labels, "none", null))
            if seeds == (3, 3):
                real = simulator.seeded_runs(pairs, seeds, spread, 4 * null["error"])
                truth = f"{real['delta']:.2f} BLEU, {real['delta'] / real['error']:.1f} SE"
                powers.append(row(*labels, truth, real))
    return tables.Table(
        f"Share of {pairs:,} simulated pairs significant at 0.05 ({simulator.sentences:,} "
        f"sentences, {simulator.resamples:,} resamples)",
        [
            "Seeds",
            "Spread of runs",
            "True difference",
            "Default test",
            "Randomisation",
            "Plain bootstrap over seeds",
            "sacrebleu's bootstrap",
        ],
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
    simulator = Simulator(x, y, args.ref, resamples=args.resamples, seed=args.seed)
    print(tables.markdown(table(simulator, args.pairs, args.spreads)))
