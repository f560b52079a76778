"""The tests of the verdict, and its tables in Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, stdev

from keep_statistics import file_name
from kept_study import KeptStudy

from fairseq_caps.display.tables import Table, markdown
from fairseq_caps.errors import UsageError
from fairseq_caps.scoring.metrics.bleu import Bleu
from fairseq_caps.scoring.results import MetricResult
from fairseq_caps.scoring.tables import p_value

STOCK, CONTROL, ROUTINGS = "stock", "uniform", ("dynamic", "em")
VALID = "val"
TITLES = {"stock": "Stock", "uniform": "Uniform", "dynamic": "Dynamic", "em": "EM"}
_MINUS = "\N{MINUS SIGN}"

Rows = Iterator[Sequence[str]]  # the header, and then the body


class Verdict:
    """Two families of tests: every system against stock, and the routings against their control."""

    def __init__(self, study: KeptStudy, published: dict[str, dict[str, float]]) -> None:
        self.study, self.published = study, published
        families = {STOCK: [STOCK, *ROUTINGS, CONTROL], CONTROL: [CONTROL, *ROUTINGS]}
        self.against = {base: study.compare(systems) for base, systems in families.items()}
        self.losses = {base: study.compare_losses(systems) for base, systems in families.items()}
        self.systems = families[STOCK]
        self.pairs = [(name, base) for base, (_, *names) in families.items() for name in names]

    def result(self, system: str, base: str, metric: str = "bleu") -> MetricResult:
        results = self.losses[base] if metric == "loss" else self.against[base].results(metric)
        return results[system]

    @property
    def seeds(self) -> str:
        done, planned = len(self.study.seeds), len(self.study.recipe.seeds)
        return f"{done} seeds" if done == planned else f"{done} of {planned} seeds"


def pair_title(system: str, base: str) -> str:
    return f"{TITLES[system]} {_MINUS} {base}"


def _signed(value: float, digits: int = 2) -> str:
    return f"{value:+.{digits}f}".replace("-", _MINUS)


def _span(ends: Sequence[float], digits: int = 2) -> str:
    return " to ".join(_signed(end, digits) for end in ends)


def _with_interval(result: MetricResult, digits: int = 2) -> str:
    return f"{_signed(result.delta, digits)} ({_span(result.ci, digits)})"


def _with_spread(values: Iterable[float], digits: int = 2) -> str:
    values = list(values)
    return f"{fmean(values):.{digits}f} ± {stdev(values):.{digits}f}"


def _beside_published(verdict: Verdict) -> Rows:
    yield ["BLEU", "Stock", *(pair_title(name, STOCK) for name in ROUTINGS)]
    yield [
        f"Ours: Multi30k En-De, {verdict.seeds}",
        f"{verdict.result(STOCK, STOCK).mean:.2f}",
        *(_with_interval(verdict.result(name, STOCK)) for name in ROUTINGS),
    ]
    for title, bleu in verdict.published.items():
        gains = (_signed(bleu[name] - bleu[STOCK]) for name in ROUTINGS)
        yield [f"Published: {title}", f"{bleu[STOCK]:.2f}", *gains]


def _tests(verdict: Verdict) -> Rows:
    yield ["Endpoint", "BLEU", "95% interval", "Holm p", "Detectable BLEU", "Seeds for 0.5 BLEU"]
    for pair in verdict.pairs:
        result = verdict.result(*pair)
        power = f"{result.detectable:.2f}", str(result.seeds_needed or "More test sentences")
        test = _signed(result.delta), _span(result.ci), p_value(result.p_holm)
        yield [pair_title(*pair), *test, *power]


def _secondary(verdict: Verdict) -> Rows:
    yield ["Endpoint", "chrF", "Holm p", "Loss", "Holm p"]
    for pair in verdict.pairs:
        chrf, loss = verdict.result(*pair, "chrf"), verdict.result(*pair, "loss")
        yield [
            pair_title(*pair),
            _with_interval(chrf),
            p_value(chrf.p_holm),
            _with_interval(loss, 3),
            p_value(loss.p_holm),
        ]


def _bleu_by_seed(study: KeptStudy, system: str, name: str) -> list[float]:
    return Bleu.score(study.rows(system, name, Bleu.title).sum(1)).tolist()


def _sets(verdict: Verdict) -> Rows:
    study = verdict.study
    sets = [VALID, *study.recipe.score.endpoint]
    yield ["BLEU", "Weights", *sets, "Endpoint"]
    for system in verdict.systems:
        weights = study.trainings[system][0]["training"]["parameters"]
        scores = [_bleu_by_seed(study, system, name) for name in sets]
        endpoint = verdict.result(system, STOCK).seeds
        yield [TITLES[system], f"{weights:,}", *map(_with_spread, [*scores, endpoint])]


def _baseline(verdict: Verdict) -> Rows:
    study, published = verdict.study, verdict.study.recipe.published
    (name,) = published.sets
    yield ["Stock model", f"BLEU on {name}"]
    yield [f"Ours, {verdict.seeds}", _with_spread(_bleu_by_seed(study, STOCK, name))]
    yield [published.source, f"{published.bleu[STOCK]:.2f}"]


def _lengths(verdict: Verdict) -> Rows:
    buckets = {
        base: [bucket for bucket in comparison.by_length if not bucket.is_too_small]
        for base, comparison in verdict.against.items()
    }
    yield ["Source words", *(bucket.label.replace("-", " to ") for bucket in buckets[STOCK])]
    yield ["Sentences", *(f"{bucket.sentences:,}" for bucket in buckets[STOCK])]
    yield ["Stock's BLEU", *(f"{bucket.bleu[STOCK]:.2f}" for bucket in buckets[STOCK])]
    for system, base in verdict.pairs:
        cells = (
            f"{_signed(bucket.delta[system])} ({_span(bucket.ci[system])})"
            for bucket in buckets[base]
        )
        yield [pair_title(system, base), *cells]


def _convergence(verdict: Verdict) -> Rows:
    yield ["Validation loss", "At the end", "Fall in the last third", "In the last 200 updates"]
    for system in verdict.systems:
        seeds = verdict.study.trainings[system]
        curves = [dict(kept["training"]["valid_curve"]) for kept in seeds]
        end = max(curves[0])
        columns = (
            [curve[end] for curve in curves],
            [curve[end * 2 // 3] - curve[end] for curve in curves],
            [curve[end - 200] - curve[end] for curve in curves],
        )
        yield [TITLES[system], *(_with_spread(column, 3) for column in columns)]


def _routing(verdict: Verdict) -> Rows:
    yield ["Training", "Entropy at Dec4", "At ED4", "Change in loss with uniform couplings"]
    for system in ROUTINGS:
        for kept in verdict.study.trainings[system]:
            if not kept["inspection"]:
                name = file_name(system, kept["seed"])
                raise UsageError(f"{name} was stored before `fairseq-caps inspect` had run")
            blocks, loss = kept["inspection"]["positions"], kept["inspection"]["uniform_loss"]
            entropies = (blocks[name]["by_iteration"]["entropy"][-1] for name in ("Dec4", "ED4"))
            yield [
                f"{TITLES[system]}, seed {kept['seed']}",
                *(f"{entropy:.2f}" for entropy in entropies),
                f"{_signed(loss['change'], 3)} ({_span(loss['ci'], 3)})",
            ]


def _trainings(verdict: Verdict) -> Rows:
    study, systems = verdict.study, verdict.systems
    yield ["Seed", "Precision", *(TITLES[system] for system in systems)]
    for index, seed in enumerate(study.seeds):
        cells, precisions = [], []
        for system in systems:
            kept = study.trainings[system][index]
            precisions.append("bf16" if "bf16" in kept["launch"]["precision"] else "fp32")
            sets = (study.rows(system, name, Bleu.title) for name in study.recipe.score.endpoint)
            length, reference = Bleu.lengths([counts[[index]] for counts in sets])
            bleu = verdict.result(system, STOCK).seeds[index]
            penalty = kept["sets"][VALID]["length_penalty"]
            cells.append(f"{bleu:.2f} ({penalty:.1f}, {length / reference:.3f})")
        products = precisions[0] if len(set(precisions)) == 1 else ", ".join(precisions)
        yield [str(seed), products, *cells]


def _markdown(rows: Rows) -> str:
    header, *body = rows
    return markdown(Table("", header, body)).strip()


def tables(verdict: Verdict) -> dict[str, str]:
    """Return each table by the name that marks its place in a page."""
    makers = {
        "published": _beside_published,
        "tests": _tests,
        "secondary": _secondary,
        "sets": _sets,
        "baseline": _baseline,
        "lengths": _lengths,
        "convergence": _convergence,
        "routing": _routing,
        "trainings": _trainings,
    }
    return {name: _markdown(make(verdict)) for name, make in makers.items()}
