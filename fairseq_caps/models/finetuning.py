"""Training flags to suggest for a grafted model: its own set-up, for a tenth as long."""

import math

from fairseq_caps.models.stock import Stock, flag_words

_COPIED = {
    "task": ("_name", "source_lang", "target_lang"),
    "criterion": ("_name", "label_smoothing"),
    "optimizer": ("_name", "adam_betas", "adam_eps", "muon_momentum", "weight_decay"),
    "optimization": ("clip_norm",),
    "dataset": ("max_tokens", "batch_size", "valid_subset", "ignore_unused_valid_subsets"),
    "common": ("fp16", "bf16"),
}
_DEFAULTS = {"task": "translation", "valid_subset": "valid"}


def training_flags(stock: Stock, devices: int) -> list[str]:
    """Suggest flags for this many GPUs, with about as many tokens an update as were stored."""
    values = {
        group if name == "_name" else name: stock.settings(group).get(name)
        for group, names in _COPIED.items()
        for name in names
    }
    values["optimizer"] = values["optimizer"] or "adam"
    values["batch_size"] = values["batch_size"] or getattr(stock.args, "max_sentences", None)
    if not values["batch_size"] and not values["max_tokens"]:
        values["max_tokens"] = 4096
    batches = (stock.settings("optimization").get("update_freq") or [1])[-1]
    batches *= stock.settings("distributed_training").get("distributed_world_size") or 1
    past_updates = int(stock.state["optimizer_history"][-1]["num_updates"])
    updates = max(100, past_updates // 10)
    values |= {
        "distributed_world_size": devices,
        "update_freq": max(1, round(batches / devices)),
        "lr": f"{_rate(stock, past_updates):.2g}",
        "lr_scheduler": "inverse_sqrt",
        "warmup_updates": updates // 5,
        "max_update": updates,
    }
    needed = {name: value for name, value in values.items() if value != _DEFAULTS.get(name)}
    return flag_words({name: value for name, value in needed.items() if value})


def _rate(stock: Stock, updates: int) -> float:
    """Return the last rate, or a tenth of the highest if the schedule may have ended at zero."""
    rates, schedule = stock.settings("optimization")["lr"], stock.settings("lr_scheduler")
    if schedule.get("_name") == "inverse_sqrt":
        return rates[0] * math.sqrt(min(1, max(1, schedule["warmup_updates"]) / max(1, updates)))
    return rates[-1] if schedule.get("_name") == "fixed" else max(rates) / 10
