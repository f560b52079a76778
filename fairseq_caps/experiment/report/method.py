"""How the results were made, as pairs of a heading and a line."""

from collections.abc import Iterable, Iterator

from fairseq_caps.corpora.settings import OWN_MODEL
from fairseq_caps.experiment.report.results import Results
from fairseq_caps.experiment.store.records import Versions
from fairseq_caps.text.languages import name_of

Lines = Iterator[tuple[str, str]]


def languages(results: Results) -> str:
    assert results.data
    codes = [results.data.settings[side] for side in ("source_lang", "target_lang")]
    return f"{' to '.join(map(name_of, codes))} ({'-'.join(codes)})"


def subject(results: Results) -> list[str]:
    """What the verdict is about, in one sentence; none before there is data."""
    if not results.data:
        return []
    endpoint = results.comparison("endpoint")
    tested = f"; the endpoint has {endpoint.scores.sentences:,} sentences" if endpoint else ""
    return [f"{languages(results)}, {results.data.train['kept']:,} training pairs{tested}."]


def data(results: Results) -> Lines:
    if not (found := results.data):
        return
    own = found.settings
    vocabulary = f"{own['vocab']} {own['subword']} vocabulary of up to {own['vocab_size']:,}"
    if own["subword"] == OWN_MODEL:
        vocabulary = "a given sentencepiece model"
    yield (
        "Data",
        f"{found.corpus}, {own['source_lang']} to {own['target_lang']}, "
        f"{found.train['kept']:,} training pairs; {vocabulary}{' on raw text' * own['raw']}"
        f"{', lower-cased' * own['lowercase']}",
    )
    listed = ", ".join(f"{one.bleu:.2f} on {one.set}" for one in found.ceilings)
    yield "Ceiling", f"after subwords and back, a perfect translation scores {listed}"


def weights(results: Results) -> str:
    settings = results.settings
    if settings.weights == "best":
        return "the checkpoint that was best on the validation set"
    if settings.weights == "ema":
        return "the exponential moving average at the end of training"
    # A short training may have saved fewer than the recipe asks for.
    found = {len(one.averaged_updates) for one in results.trainings if not one.diverged}
    counts = sorted(found or {settings.average})
    if counts == [1]:
        return "the last checkpoint"
    return f"the mean of the last {' or '.join(map(str, counts))} checkpoints"


def versions(title: str, used: Iterable[Versions]) -> Lines:
    lines = (", ".join(f"{name} {v}" for name, v in one.items()) for one in used)
    return ((title, line) for line in dict.fromkeys(lines))


def of_run(results: Results) -> Lines:
    settings = results.settings
    yield "Recipe", ": ".join(filter(None, [results.recipe, results.description]))
    yield from data(results)
    yield "Training flags", settings.train_flags
    if settings.graft_flags is not None:
        yield (
            "Graft",
            "for each seed, the baseline is trained with those flags. Every system, the baseline "
            f"too, then trains on from it with {settings.graft_flags}. Blocks keep the output "
            "projection.",
        )
    for system in results.systems:
        yield f"Flags of {system.name}", system.flags or "none"
    for name, checksum in settings.plugins.items():
        yield f"Plugin {name}", f"SHA-256 {checksum}"
    every = (*results.starts, *results.trainings)
    if reused := sum(one.reused for one in every):
        yield "Reused", f"{reused} training(s), from a run with the same data, flags and seed"
    yield "Tokens an update", f"{settings.tokens_per_update:,}, padding included"
    for precision in sorted({one.precision for one in every if one.precision}):
        users = dict.fromkeys(one.system for one in every if one.precision == precision)
        yield "Precision", f"{precision}, for {', '.join(users)}"
    yield "Weights", weights(results)
    yield "Decoding flags", settings.decode_flags or "none"
    if settings.length_penalties:
        listed = ", ".join(f"{one:g}" for one in settings.length_penalties)
        yield "Length penalty", f"for each training, the best by validation BLEU of {listed}"
    if settings.score_command:
        yield f"Command for {results.measure.title}", settings.score_command
    yield from versions("Trained with", (used for one in every for used in one.versions))
    yield from versions("Reported with", [results.versions])
