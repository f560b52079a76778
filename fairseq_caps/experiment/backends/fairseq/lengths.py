"""Sentences that are too long for a model or a batch, found before any training."""

from fairseq_caps.corpora import Prepared
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.fairseq import commands
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.store.data import sizes_of
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import Training

_FAIRSEQ_POSITIONS = 1024


def max_positions(training: Training) -> list[int]:
    """Give the tokens that its model takes on each side, with the end of the sentence."""
    names = ("--max-source-positions", "--max-target-positions")
    return [flags.count(training.flags, name) or _FAIRSEQ_POSITIONS for name in names]


def check_data(run: Run, data: Prepared) -> None:
    sizes = {s.name: sizes_of(data, s) for s in (data.valid, *run.test_sets(data))}
    notes = {}
    for training in run.all_trainings:
        limits = max_positions(training)
        for name, pairs in sizes.items():
            if lines := [line for line, pair in enumerate(pairs, 1) if not _fits(pair, limits)]:
                notes[name] = (
                    f"note: {len(lines):,} pair(s) of {name} are longer than the model's "
                    f"{limits[0]:,} and {limits[1]:,} tokens, first line {lines[0]:,}. Such a "
                    "source is translated in pieces, and the pair is left out of the loss."
                )
        if training.trained:
            continue
        valid = [max(pair) for pair in sizes[data.valid.name] if _fits(pair, limits)]
        if not valid:
            raise UsageError(
                f"every pair of {data.valid.name} is too long for {training.system}; raise "
                "--max-source-positions and --max-target-positions"
            )
        batch = commands.validation_tokens(training)
        if min(valid) <= batch < max(valid):
            raise UsageError(
                f"{data.valid.name} has a sentence of {max(valid):,} tokens, and a batch holds "
                f"{batch:,}; add -- --max-tokens-valid {max(valid)}"
            )
    for note in notes.values():
        say(note)


def _fits(sizes: tuple[int, ...], limits: list[int]) -> bool:
    return all(size <= limit for size, limit in zip(sizes, limits, strict=True))
