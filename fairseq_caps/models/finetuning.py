"""Training flags to suggest for a grafted model: its own set-up, for a tenth as long."""

import math
from argparse import Namespace
from typing import Any

from fairseq_caps.models.stock import Stock

_COPIED = {
    "task": ("_name", "source_lang", "target_lang"),
    "criterion": ("_name", "label_smoothing"),
    "optimizer": ("_name", "adam_betas", "adam_eps", "muon_momentum", "weight_decay"),
    "optimization": ("clip_norm",),
    "dataset": ("max_tokens", "batch_size", "valid_subset", "ignore_unused_valid_subsets"),
    "common": ("fp16", "bf16"),
}
_USUAL = {"task": "translation", "valid_subset": "valid"}


def training_flags(stock: Stock, devices: int) -> list[str]:
    """For this many GPUs, with as nearly the stored tokens an update as they allow."""
    values = {
        group if name == "_name" else name: _group(stock, group).get(name)
        for group, names in _COPIED.items()
        for name in names
    }
    values["optimizer"] = values["optimizer"] or "adam"
    values["batch_size"] = values["batch_size"] or getattr(stock.args, "max_sentences", None)
    if not values["batch_size"] and not values["max_tokens"]:
        values["max_tokens"] = 4096
    batches = (_group(stock, "optimization").get("update_freq") or [1])[-1]
    batches *= _group(stock, "distributed_training").get("distributed_world_size") or 1
    done = int(stock.state["optimizer_history"][-1]["num_updates"])
    updates = max(100, done // 10)
    values |= {
        "distributed_world_size": devices,
        "update_freq": max(1, round(batches / devices)),
        "lr": f"{_rate(stock, done):.2g}",
        "lr_scheduler": "inverse_sqrt",
        "warmup_updates": updates // 5,
        "max_update": updates,
    }
    return [
        word
        for name, value in values.items()
        if value and value != _USUAL.get(name)
        for word in (f"--{name.replace('_', '-')}", *[str(value)] * (value is not True))
    ]


def _rate(stock: Stock, done: int) -> float:
    """The last rate, or a tenth of the highest under a schedule that may have ended at zero."""
    rates, schedule = _group(stock, "optimization")["lr"], _group(stock, "lr_scheduler")
    if schedule.get("_name") == "inverse_sqrt":
        return rates[0] * math.sqrt(min(1, max(1, schedule["warmup_updates"]) / max(1, done)))
    return rates[-1] if schedule.get("_name") == "fixed" else max(rates) / 10


def _group(stock: Stock, name: str) -> dict[str, Any]:
    settings = stock.state["cfg"].get(name)
    return vars(settings) if isinstance(settings, Namespace) else settings or {}
