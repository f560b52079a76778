"""fairseq's flags as data, so that they can be merged, and compared by name."""

import math
import re
import shlex
from collections.abc import Collection, Iterable, Mapping

from fairseq_caps.errors import UsageError

Flags = dict[str, tuple[str, ...]]

LENGTH = ("--max-update", "--max-epoch")  # a training needs one of them
PRECISIONS = {
    **dict.fromkeys(("--fp16", "--memory-efficient-fp16"), "fp16"),
    **dict.fromkeys(("--bf16", "--memory-efficient-bf16"), "bf16"),
    "--amp": "amp",
}
CPU_PRECISION = "--cpu-precision"
# Two systems that a pretrained model can be compared with.
UNTOUCHED, LORA = "--untouched", "--lora"

_FLAG = re.compile(r"--?[A-Za-z]")  # not a negative number
_ALIASES = {"-a": "--arch", "--learning-rate": "--lr", "--max-sentences": "--batch-size"}


def _with_reason(reason: str, flags: str) -> dict[str, str]:
    return dict.fromkeys(flags.split(), reason)


_PLACEMENT = {
    **_with_reason("the run sets it", "--log-format --log-file"),
    "--user-dir": "put it under [train]",
    **_with_reason("[data] sets the languages", "-s -t --source-lang --target-lang"),
    **_with_reason(
        "use --gpus, or torchrun",
        "--cpu --tpu --device-id --local_rank --distributed-world-size --distributed-rank "
        "--distributed-init-method --distributed-port --distributed-no-spawn --nprocs-per-node",
    ),
}
NOT_FOR_TRAINING = {
    **_PLACEMENT,
    "--seed": "use --seeds",
    "--stop-time-hours": "it would pass off an unfinished training as finished",
    **_with_reason(
        "a run trains on the training set and validates on the validation set",
        "--train-subset --valid-subset --disable-validation --combine-valid-subsets",
    ),
    **_with_reason(
        "the run manages the checkpoints",
        "--save-dir --restore-file --no-save --no-save-optimizer-state --no-last-checkpoints "
        "--no-epoch-checkpoints --keep-last-epochs --keep-interval-updates --checkpoint-suffix "
        "--reset-optimizer --reset-lr-scheduler --reset-meters --reset-dataloader "
        "--write-checkpoints-asynchronously --save-async",
    ),
}
NOT_FOR_SHARED_TRAINING = {
    **{flag: reason for flag, reason in NOT_FOR_TRAINING.items() if flag != "--user-dir"},
    "--update-freq": "it is worked out from tokens_per_update",
}
NOT_FOR_ONE_SYSTEM = {
    **NOT_FOR_TRAINING,
    **_with_reason("all systems share it; put it under [train]", "--max-tokens --update-freq"),
}
NOT_FOR_DECODING = {
    **_PLACEMENT,
    **_with_reason("the run sets it", "--path --gen-subset --results-path --quiet"),
    **_with_reason(
        "the run turns the output into plain text itself",
        "--post-process --remove-bpe --bpe --tokenizer --replace-unk",
    ),
    **_with_reason("it would show the references to the model", "--prefix-size --score-reference"),
    **_with_reason(
        "every sentence must be translated",
        "--num-shards --shard-id --skip-invalid-size-inputs-valid-test",
    ),
}


def read(source: str | Iterable[str], refused: Mapping[str, str]) -> Flags:
    """Read words, or text that is quoted as in a shell. Of a repeated flag, the last wins."""
    flags: Flags = {}
    name = None
    for word in shlex.split(source, comments=True) if isinstance(source, str) else source:
        if _FLAG.match(word):
            name, equals, value = word.partition("=")
            name = _ALIASES.get(name, name)
            if name in refused:
                raise ValueError(f"{name} cannot be given here ({refused[name]})")
            flags[name] = (value,) if equals else ()
        elif name is None:
            raise ValueError(f"{word!r} is not a flag")
        else:
            flags[name] += (word,)
    return flags


def parse(source: Iterable[str], where: str, refused: Mapping[str, str]) -> Flags:
    """Call `read`, and say in its errors `where` the flags came from."""
    try:
        return read(source, refused)
    except ValueError as error:
        raise UsageError(f"{where}: {error}") from None


def without(flags: Flags, names: Collection[str]) -> Flags:
    return {name: values for name, values in flags.items() if name not in names}


def precisions(flags: Flags) -> set[str]:
    return {PRECISIONS[name] for name in flags if name in PRECISIONS}


def precision(flags: Flags, *, on_gpus: bool) -> str:
    """Name what a training with these flags computes in, for the report."""
    has_bf16_products = not on_gpus and flags.get(CPU_PRECISION) == ("bf16",)
    return min(
        precisions(flags), default="fp32 with bf16 products" if has_bf16_products else "fp32"
    )


def layered(*layers: Flags) -> Flags:
    """Merge flags. A later one wins, and so does a later precision: --amp replaces --fp16."""
    merged: Flags = {}
    for layer in layers:
        if chosen := precisions(layer):
            merged = without(
                merged, [name for name in PRECISIONS if PRECISIONS[name] not in chosen]
            )
        merged |= layer
    return merged


def words(flags: Flags) -> list[str]:
    return [word for name, values in flags.items() for word in (name, *values)]


def text(flags: Flags) -> str:
    return shlex.join(words(flags))


def value(flags: Flags, name: str, default: str) -> str:
    return " ".join(flags.get(name, [default]))


def count(flags: Flags, name: str) -> int:
    """Read a flag that counts something. An absent one is 0, as in fairseq."""
    values = flags.get(name, ("0",))
    if len(values) != 1 or not values[0].isdecimal():
        raise UsageError(f"{name} {shlex.join(values)}: expected one whole number")
    return int(values[0])


def length(flags: Flags) -> Flags:
    """Pick the flags that limit how long a training is."""
    return {name: flags[name] for name in LENGTH if count(flags, name)}


def is_longer(old: Flags, new: Flags) -> bool:
    """Tell whether a limit on the training's length has grown, and none has shrunk."""
    before, after = ([count(flags, name) or math.inf for name in LENGTH] for flags in (old, new))
    return before != after and all(a <= b for a, b in zip(before, after, strict=True))
