"""How the results were made, as pairs of a label and a line."""

from collections.abc import Iterable, Iterator

from fairseq_caps.corpora.settings import OWN_MODEL
from fairseq_caps.experiment.report.results import Results, is_untrained
from fairseq_caps.experiment.store.records import Versions
from fairseq_caps.text.languages import name_of

Lines = Iterator[tuple[str, str]]


def languages(results: Results) -> str:
    assert results.data
    codes = [results.data.settings[side] for side in ("source_lang", "target_lang")]
    return f"{' to '.join(map(name_of, codes))} ({'-'.join(codes)})"


def subject(results: Results) -> list[str]:
    """Say in one sentence what the verdict is about, once there is data."""
    if not results.data:
        return []
    scores = results.endpoint_scores
    tested = f"; the endpoint has {scores.sentences:,} sentences" if scores else ""
    return [f"{languages(results)}, {results.data.train['kept']:,} training pairs{tested}."]


def data(results: Results) -> Lines:
    if not results.data:
        return
    settings = results.data.settings
    vocabulary = "{vocab} {subword} vocabulary of up to {vocab_size:,} subwords"
    if settings["subword"] == OWN_MODEL:
        vocabulary = "a given sentencepiece model"
    if settings.get("forms"):
        vocabulary = "the dictionaries and subword model of a given data-bin"
    if results.pretrained:
        vocabulary = "the model's own tokeniser"
    yield (
        "Data",
        f"{results.data.corpus}, {settings['source_lang']} to {settings['target_lang']}, "
        f"{results.data.train['kept']:,} training pairs; {vocabulary.format_map(settings)}"
        f"{' on raw text' if settings['raw'] else ''}"
        f"{', lower-cased' if settings['lowercase'] else ''}",
    )
    if not results.data.ceilings:
        return
    ceilings = ", ".join(
        f"{ceiling.bleu:.2f} on {ceiling.set}" for ceiling in results.data.ceilings
    )
    yield (
        "Ceiling of BLEU",
        f"once split into subwords and joined again, a perfect translation scores {ceilings}",
    )


def origin(results: Results) -> Lines:
    if model := results.settings.origin:
        label = "Pretrained model" if model.is_pretrained else "Checkpoint"
        identity = model.identity.removeprefix(f"{model.name}, ")
        yield label, f"{model.name} ({identity}), from which every system and seed starts"
        if model.prefix:
            yield "Prefix of each source", f'"{model.prefix}"'


def weights(results: Results) -> str:
    settings = results.settings
    if settings.weights == "best":
        return "the checkpoint that was best on the validation set"
    if settings.weights == "ema":
        return "the exponential moving average at the end of training"
    # A short training may have saved fewer than the recipe asks for.
    trainings = (t for t in results.trainings if not (t.diverged or is_untrained(t)))
    counts = sorted({len(seed.averaged_updates) for seed in trainings} or {settings.average})
    if counts == [1]:
        return "the last checkpoint"
    return f"the mean of the last {' or '.join(map(str, counts))} checkpoints"


def versions(label: str, environments: Iterable[Versions]) -> Lines:
    lines = (", ".join(map(" ".join, packages.items())) for packages in environments)
    return ((label, line) for line in dict.fromkeys(lines))


def of_run(results: Results) -> Lines:
    settings, trainings = results.settings, (*results.starts, *results.trainings)
    yield "Recipe", ": ".join(filter(None, [results.recipe, results.description]))
    yield from data(results)
    yield from origin(results)
    yield "Training flags", settings.train_flags
    if chosen := [f"{c.chosen} for {name}" for name, c in results.rates.items() if c.chosen]:
        tried = ", ".join(map(str, settings.learning_rates))
        yield "Learning rate", f"{', '.join(chosen)}; each the best of {tried} on validation"
    if settings.graft_flags is not None:
        yield (
            "Graft",
            "for each seed, the baseline is first trained with those flags. Every system, "
            "including the baseline, then continues training from that model with "
            f"{settings.graft_flags}. The grafted blocks keep the trained output projection.",
        )
    for system in results.systems:
        yield f"Flags of {system.name}", system.flags or "none"
    for name, checksum in settings.plugins.items():
        yield f"Plugin {name}", f"SHA-256 {checksum}"
    if reused := sum(training.reused for training in trainings):
        yield "Reused", f"{reused} training(s), from a run with the same data, flags and seed"
    yield "Tokens per update", f"{settings.tokens_per_update:,}, padding included"
    precisions = dict.fromkeys((training.precision, training.system) for training in trainings)
    for precision in sorted({precision for precision, _ in precisions if precision}):
        systems = [system for used, system in precisions if used == precision]
        yield "Precision", f"{precision}, for {', '.join(systems)}"
    yield "Final model", weights(results)
    yield "Decoding flags", settings.decode_flags or "none"
    if settings.length_penalties:
        penalties = ", ".join(f"{penalty:g}" for penalty in settings.length_penalties)
        yield "Length penalty", f"chosen for each training by validation BLEU, from {penalties}"
    if settings.score_command:
        yield f"Command for {results.metric_title}", settings.score_command
    yield from versions(
        "Trained with", (used for training in trainings for used in training.versions)
    )
    yield from versions("Reported with", [results.versions])
