"""Sentences that are too long for a model or a batch, found before any training."""

from collections.abc import Iterable

from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.launch import commands, feed
from fairseq_caps.experiment.store.run import Run


def check(run: Run, data: Prepared, sets: Iterable[EvalSet]) -> None:
    """Say what will become of them, and refuse what would fail."""
    sizes = {one.name: feed.sizes_of(data, one) for one in sets}
    notes = {}
    for training in run.starts_and_trainings:
        most = feed.limits(training)
        for name, pairs in sizes.items():
            if lines := [at for at, pair in enumerate(pairs, 1) if not feed.fits(pair, most)]:
                notes[name] = (
                    f"note: {len(lines):,} pair(s) of {name} are longer than the model's "
                    f"{most[0]:,} and {most[1]:,} tokens, first line {lines[0]:,}. Such a source "
                    "is translated in pieces, and the pair is left out of the loss."
                )
        valid = [max(pair) for pair in sizes[data.valid.name] if feed.fits(pair, most)]
        if not training.trained and not valid:
            raise UsageError(
                f"every pair of {data.valid.name} is too long for {training.system}; raise "
                "--max-source-positions and --max-target-positions"
            )
        batch = commands.validation_tokens(training)
        if not training.trained and min(valid) <= batch < max(valid):
            raise UsageError(
                f"{data.valid.name} has a sentence of {max(valid):,} tokens, and a batch holds "
                f"{batch:,}; add -- --max-tokens-valid {max(valid)}"
            )
    for note in notes.values():
        say(note)
