"""A user's checkpoint, from which `[graft] from` starts every system."""

import itertools
import os
import shutil
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.prepared import codecs_of, prefixes_of
from fairseq_caps.corpora.steps.binary import read_sizes
from fairseq_caps.display import progress
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store.origin import Source
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import origin_in
from fairseq_caps.models import dictionaries, probing
from fairseq_caps.models.parsing import quietly
from fairseq_caps.models.stock import Stock
from fairseq_caps.text import languages

# These only saved memory, and a recipe could not turn them off.
_NOT_OF_ARCHITECTURE = ("--checkpoint-activations", "--offload-activations")
SIDES = {"encoder": "source", "decoder": "target"}

_PAIRS, _PAIRS_FOR_LOSS, _LONGEST = 1000, 64, 60  # of a split; the last is in tokens
# Quantiles of a text's ids. A dictionary that was made again differs mostly in its rare symbols.
_BANDS = {"rare": (0.95, 1.0), "common": (0.4, 0.8)}
_OTHER_DIRECTION_BITS = 2


def identify(source: Source) -> str:
    if not Path(source).is_file():
        raise UsageError(f"[graft] from: {source} is a folder; name a checkpoint in it")
    return f"SHA-256 {files.checksum(Path(source))}"


@quietly()
def architecture_of(checkpoint: Path) -> Flags:
    words = ["--arch", "caps_transformer_base", *Stock.load(checkpoint).flags()]
    return flags.without(flags.read(words, {}), _NOT_OF_ARCHITECTURE)


def copy_origin(source: Source, target: Path) -> None:
    shutil.copyfile(source, target)
    times = Path(source).stat()  # they tell whether its data-bin has been made again since
    os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))


@quietly()
def check_data(run: Run, data: Prepared) -> None:
    """Refuse a checkpoint that was not trained with this data's languages and dictionaries.

    fairseq would load any whose sizes agree, and training would hide the fault in a few updates.
    """
    path = origin_in(run.root, run.recipe)
    if not path or any(training.started for training in run.all_trainings):
        return
    with progress.task("checking the checkpoint against the data"):
        stock = Stock.load(path)
        fault = _other_languages(stock, data) or _other_symbols(stock, data)
        fault = fault or _fault_by_loss(stock, data)
    if fault:
        raise UsageError(f"[graft] from: {run.recipe.origin} {fault}")


def _other_languages(stock: Stock, data: Prepared) -> str | None:
    ours = [data.source_lang, data.target_lang]
    theirs = [stock.settings("task").get(f"{side}_lang") or "" for side in SIDES.values()]
    if all(theirs) and (theirs == ours[::-1] or any(map(languages.differ, theirs, ours))):
        return f"translates {' to '.join(theirs)}, but [data] is {' to '.join(ours)}"
    return None


def _other_symbols(stock: Stock, data: Prepared) -> str | None:
    cure = "give the data-bin on which it was trained as [data] data_bin"
    trained_with = dictionaries.of_checkpoint(stock.state, stock.path, is_foreign=True)
    for (stack, side), codec in zip(SIDES.items(), codecs_of(data), strict=True):
        rows, symbols = len(getattr(stock.model, stack).dictionary), codec.dictionary.symbols
        if rows != len(symbols):
            return f"has {rows:,} {side} symbols, but the data has {len(symbols):,}; {cure}"
        if trained_with and (theirs := trained_with[0][stack].split("\n")) != symbols:
            first = next(row for row in range(rows) if theirs[row] != symbols[row])
            return (
                f"has another {side} dictionary: symbol {first:,} is {theirs[first]} in "
                f"{trained_with[1]}, but {symbols[first]} in the data; {cure}"
            )
    return None


def _fault_by_loss(stock: Stock, data: Prepared) -> str | None:
    """Judge by what the model predicts, since fairseq stores no dictionary in a checkpoint."""
    model, langs = stock.model, (data.source_lang, data.target_lang)
    if not (pairs := _short_pairs(data, min(_LONGEST, *model.max_positions()))):
        return f"cannot be checked, since the data has no pair of up to {_LONGEST} tokens"
    loss = probing.mean_bits(model, pairs[:_PAIRS_FOR_LOSS])
    if not loss < float("inf"):
        return "gives scores that are not numbers; its training diverged"
    if data.joint:
        backwards = probing.mean_bits(model, [pair[::-1] for pair in pairs[:_PAIRS_FOR_LOSS]])
        if backwards < loss - _OTHER_DIRECTION_BITS:
            return (
                f"translates the other way: its loss is {backwards:.1f} bits a token from "
                f"{langs[1]} to {langs[0]}, and {loss:.1f} from {langs[0]} to {langs[1]}"
            )
    if stock.state.get(dictionaries.KEY):  # our plugin stored them, and they were compared
        return None
    for side, kind in itertools.product((1,) if data.joint else (1, 0), _BANDS):
        if (share := probing.share_if_guessing(model, pairs, side, _BANDS[kind])) is not None:
            return (
                f"does not know dict.{langs[side]}.txt: it prefers the right {kind} subword to a "
                f"wrong one in only {share:.0%} of trials, and its loss is {loss:.1f} bits a "
                "token; it was trained with the symbols in another order, or hardly at all"
            )
    return None


def _short_pairs(data: Prepared, longest: int) -> list[probing.Pair]:
    """Number some validation pairs, and then some training pairs."""
    pairs: list[probing.Pair] = []
    for split in (data.valid.split, "train"):
        sides = []
        for codec, prefix in zip(codecs_of(data), prefixes_of(data, split), strict=True):
            lines = codec.dictionary.read(prefix, step=len(read_sizes(prefix)) // _PAIRS + 1)
            sides.append([codec.dictionary.ids_of(line.split()) for line in lines])
        pairs += [pair for pair in zip(*sides, strict=True) if max(map(len, pair)) <= longest]
    return pairs
