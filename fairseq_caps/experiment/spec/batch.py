"""Keeping the tokens per update the same on any number of devices."""

import math
from dataclasses import dataclass

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.spec.recipe import Recipe

_SMALL_BATCH = 1024  # tokens
_OTHER_HALF_PRECISION = flags.PRECISIONS.keys() - {"--fp16"}


@dataclass(frozen=True)
class Batch:
    max_tokens: int
    update_freq: int
    tokens_per_update: int  # as asked for; rounding may leave the product a little off
    fp16: bool
    cpu_precision: str = "fp32"  # of the products, under --task fast_translation

    @property
    def flags(self) -> Flags:
        sizes = {"--max-tokens": self.max_tokens, "--update-freq": self.update_freq}
        return {name: (str(size),) for name, size in sizes.items()}


def fit_batch(
    recipe: Recipe, extra: Flags, ranks: int, *, on_gpus: bool
) -> tuple[Batch, list[str]]:
    """Split the tokens of an update into the fewest steps that fit a rank. Add notes on that."""
    train = recipe.train
    shared = {**train.flags, **extra}
    max_tokens = flags.count(shared, "--max-tokens")
    if not max_tokens:
        raise UsageError("[train] flags needs --max-tokens, the most that fit on one device")
    tokens = train.tokens_per_update
    if "--update-freq" in extra:
        tokens = max_tokens * max(1, flags.count(extra, "--update-freq")) * ranks
    steps = math.ceil(tokens / (max_tokens * ranks))
    fitted = max(1, round(tokens / (steps * ranks)))
    fp16 = recipe.uses_fp16 and on_gpus and shared.keys().isdisjoint(_OTHER_HALF_PRECISION)

    notes = []
    if tokens != train.tokens_per_update:
        notes.append(
            f"--update-freq makes {tokens:,} tokens per update, where the recipe has "
            f"{train.tokens_per_update:,}"
        )
    if fitted != max_tokens:
        notes.append(
            f"--max-tokens is adjusted from {max_tokens} to {fitted}: {ranks} x {fitted} x "
            f"--update-freq {steps} makes {ranks * fitted * steps:,} tokens per update, for the "
            f"recipe's {tokens:,}"
        )
    if fitted < min(max_tokens, _SMALL_BATCH) and on_gpus and ranks > 1:
        notes.append("batches so small waste GPUs; --jobs runs trainings side by side instead")
    return Batch(fitted, steps, tokens, fp16), notes
