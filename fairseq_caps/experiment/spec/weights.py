"""Which weights of a training become its model, and the flags that only serve that choice."""

from collections.abc import Iterator

from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.spec.flags import Flags

_METRIC, _MAXIMIZE = "--best-checkpoint-metric", "--maximize-best-checkpoint-metric"
_DRAWN = {"--tensorboard-logdir", "--wandb-project"}
_LOSSES = ("loss", "nll_loss", "ppl")
_EMA_DECAY = "0.9999"  # fairseq's
_NEGLIGIBLE = 0.01


def faults(config: ResolvedConfig) -> list[str]:
    """Flags that would be accepted and ignored, or would choose the worst model."""
    weights = config.recipe.train.weights
    given = [
        config.flags_of(name, start=s) for name in config.recipe.systems for s in (True, False)
    ]
    found = [fault for one in given for fault in _faults(one, weights)]
    if weights == "ema" and not config.recipe.graft:
        found += [fault for one in given for fault in _faults_of_default_decay(one)]
    return list(dict.fromkeys(found))


def _faults_of_default_decay(given: Flags) -> Iterator[str]:
    updates = flags.count(given, "--max-update")
    if "--ema-decay" not in given and _untrained_share(given, updates) > _NEGLIGIBLE:
        fitting = f"{1 - 10 / max(updates or 10_000, 20):.4g}"
        yield (
            f"fairseq's --ema-decay, {_EMA_DECAY}, leaves untrained weights in the EMA of fewer "
            f"than 46,000 updates; give a decay, such as --ema-decay {fitting}"
        )


def _untrained_share(given: Flags, updates: int) -> float:
    if flags.count(given, "--ema-start-update"):
        return 0
    decay = min(1, abs(float(flags.value(given, "--ema-decay", _EMA_DECAY))))
    return decay ** (updates // (flags.count(given, "--ema-update-freq") or 1))


def _faults(given: Flags, weights: str) -> Iterator[str]:
    metric = flags.value(given, _METRIC, "loss")
    is_watched = "--patience" in given or "reduce_lr_on_plateau" in given.get("--lr-scheduler", ())
    is_chosen = weights == "best" or is_watched
    for flag in given:
        if flag.startswith(("--store-ema", "--ema-")) and weights != "ema":
            yield _idle(flag, weights, "ema")
        elif flag in (_METRIC, _MAXIMIZE) and not is_chosen:
            yield _idle(flag, weights, "best")
        elif flag == "--eval-bleu" and _DRAWN.isdisjoint(given):
            if not is_chosen:
                yield _idle(flag, weights, "best")
            elif metric != "bleu":
                yield f"{flag} would choose nothing without {_METRIC} bleu {_MAXIMIZE}"
        elif flag.startswith("--eval-bleu-") and "--eval-bleu" not in given:
            yield f"{flag} would have no effect without --eval-bleu"
        elif flag == "--keep-best-checkpoints":
            yield f'{flag} would have no effect; [train] weights = "best" decodes the best one'
    if is_chosen and metric == "bleu" and "--eval-bleu" not in given:
        yield f"{_METRIC} bleu needs --eval-bleu"
    if is_chosen and metric in ("bleu", *_LOSSES) and (metric == "bleu") != (_MAXIMIZE in given):
        cure = "add" if metric == "bleu" else "leave out"
        yield f"the checkpoint with the worst {metric} would count as best; {cure} {_MAXIMIZE}"


def _idle(flag: str, weights: str, needed: str) -> str:
    return (
        f'{flag} would have no effect, since [train] weights is "{weights}"; set it to "{needed}", '
        "or leave the flag out"
    )


def caveats(config: ResolvedConfig, system: str, updates: int) -> Iterator[str]:
    """On a training of so many updates. A graft's average starts from trained weights."""
    if config.recipe.train.weights != "ema" or config.recipe.graft:
        return
    given = config.flags_of(system)
    decay = flags.value(given, "--ema-decay", _EMA_DECAY)
    if (share := _untrained_share(given, updates)) > _NEGLIGIBLE:
        yield (
            f"With --ema-decay {decay}, the EMA is still {share:.0%} the untrained weights after "
            f"{updates:,} updates."
        )
