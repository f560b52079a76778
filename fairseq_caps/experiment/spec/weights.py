"""Which weights of a training become its model, and the flags that only serve that choice."""

from collections.abc import Iterator

from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.config import RAW_TEXT_DEFAULTS, ResolvedConfig
from fairseq_caps.experiment.spec.flags import Flags

_METRIC, _MAXIMIZE = "--best-checkpoint-metric", "--maximize-best-checkpoint-metric"
_DASHBOARDS = {"--tensorboard-logdir", "--wandb-project"}
_LOSSES = ("loss", "nll_loss", "ppl")
_EMA_DECAY = "0.9999"  # fairseq's
_NEGLIGIBLE = 0.01


def faults(config: ResolvedConfig) -> list[str]:
    """Find flags that fairseq would accept and ignore, or that would choose the worst model."""
    weights = config.recipe.train.weights
    trainings = [
        config.flags_of(name, start=start)
        for name in config.recipe.systems
        for start in (True, False)
    ]
    messages = [fault for each in trainings for fault in _faults(each, weights)]
    if weights == "ema" and not config.recipe.graft:
        messages += [fault for each in trainings for fault in _faults_of_default_decay(each)]
    return list(dict.fromkeys(messages))


def _faults_of_default_decay(train_flags: Flags) -> Iterator[str]:
    updates = flags.count(train_flags, "--max-update")
    if "--ema-decay" not in train_flags and _untrained_share(train_flags, updates) > _NEGLIGIBLE:
        fitting = f"{1 - 10 / max(updates or 10_000, 20):.4g}"
        yield (
            f"fairseq's --ema-decay, {_EMA_DECAY}, leaves untrained weights in the EMA of fewer "
            f"than 46,000 updates; give a decay, such as --ema-decay {fitting}"
        )


def _untrained_share(train_flags: Flags, updates: int) -> float:
    if flags.count(train_flags, "--ema-start-update"):
        return 0
    decay = min(1, abs(float(flags.value(train_flags, "--ema-decay", _EMA_DECAY))))
    return decay ** (updates // (flags.count(train_flags, "--ema-update-freq") or 1))


def _faults(train_flags: Flags, weights: str) -> Iterator[str]:
    metric = flags.value(train_flags, _METRIC, "loss")
    stops_or_slows_by_metric = (
        "--patience" in train_flags
        or "reduce_lr_on_plateau" in train_flags.get("--lr-scheduler", ())
    )
    uses_metric = weights == "best" or stops_or_slows_by_metric
    for flag in train_flags:
        if flag.startswith(("--store-ema", "--ema-")) and weights != "ema":
            yield _no_effect(flag, weights, "ema")
        elif flag in (_METRIC, _MAXIMIZE) and not uses_metric:
            yield _no_effect(flag, weights, "best")
        elif flag == "--eval-bleu" and _DASHBOARDS.isdisjoint(train_flags):
            if not uses_metric:
                yield _no_effect(flag, weights, "best")
            elif metric != "bleu":
                yield f"{flag} would choose nothing without {_METRIC} bleu {_MAXIMIZE}"
        elif flag.startswith("--eval-bleu-") and "--eval-bleu" not in train_flags:
            yield f"{flag} would have no effect without --eval-bleu"
        elif flag == "--keep-best-checkpoints":
            yield f'{flag} would have no effect; [train] weights = "best" decodes the best one'
    if uses_metric and metric == "bleu" and "--eval-bleu" not in train_flags:
        yield f"{_METRIC} bleu needs --eval-bleu"
    if (
        uses_metric
        and metric in ("bleu", *_LOSSES)
        and (metric == "bleu") != (_MAXIMIZE in train_flags)
    ):
        cure = "add" if metric == "bleu" else "leave out"
        yield f"the checkpoint with the worst {metric} would count as best; {cure} {_MAXIMIZE}"


def _no_effect(flag: str, weights: str, needed: str) -> str:
    return (
        f'{flag} would have no effect, since [train] weights is "{weights}"; set it to "{needed}", '
        "or leave the flag out"
    )


def caveats(config: ResolvedConfig, system: str, updates: int) -> Iterator[str]:
    """Warn if the EMA lacks weights, or holds untrained ones, which a graft's never does."""
    if config.recipe.train.weights != "ema":
        return
    train_flags = config.flags_of(system)
    is_pre_norm = any(flag.endswith("normalize-before") for flag in train_flags)
    if is_pre_norm and config.defaults < RAW_TEXT_DEFAULTS:
        yield (
            "An earlier release began this run, and its EMA lost a pre-norm model's final layer "
            "norms. The scores of each training that it finished are wrong; train them again."
        )
    if config.recipe.graft:
        return
    decay = flags.value(train_flags, "--ema-decay", _EMA_DECAY)
    if (share := _untrained_share(train_flags, updates)) > _NEGLIGIBLE:
        yield (
            f"With --ema-decay {decay}, the EMA is still {share:.0%} the untrained weights after "
            f"{updates:,} updates."
        )
