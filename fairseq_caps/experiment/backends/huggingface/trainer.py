"""The program that trains one system with transformers' Trainer. Its argument is a `Plan`."""

import math
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.prepared import settings_of
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.huggingface import checkpoints, networks, options
from fairseq_caps.experiment.backends.huggingface.batches import (
    Batches,
    validation_pairs,
)
from fairseq_caps.experiment.backends.huggingface.model import losses_of, nats_of
from fairseq_caps.experiment.backends.huggingface.plan import Plan
from fairseq_caps.experiment.backends.huggingface.tokens import IGNORED, Tokens, by_length
from fairseq_caps.experiment.store.records import Summary
from fairseq_caps.experiment.store.training import list_trainer_checkpoints
from fairseq_caps.pretrained.inspecting import entropies
from fairseq_caps.routing.merger import evaluating
from fairseq_caps.routing.registry import plugin_paths

_SCHEDULES = {
    "fixed": "constant_with_warmup",
    "inverse_sqrt": "inverse_sqrt",
    "polynomial_decay": "linear",
}
_INVERSE_SQRT_WARMUP = 4000  # fairseq's default


class _Trainer(transformers.Trainer):
    def save_model(self, output_dir: Any = None, *_: Any, **__: Any) -> None:
        if self.args.should_save:
            checkpoints.save_weights(self.model, Path(output_dir))

    def get_decay_parameter_names(self, model: Any) -> list[str]:
        """Decay biases and norms too, as fairseq does."""
        return [name for name, _ in model.named_parameters()]


class FineTuning(transformers.TrainerCallback):
    """One training. Its curves go into Trainer's history, so that they resume with a checkpoint."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._options = plan, options.for_training(plan.flags, "the flags")
        self._data = Prepared(plan.data)
        self._tokens = Tokens(plan.base, plan.model, settings_of(self._data).langs)
        self._valid = validation_pairs(self._data, self._tokens)
        transformers.set_seed(plan.seed)
        self._network = networks.build(plan.base, self._options, plan.name)
        self._history: list[dict[str, Any]] = []
        self._nats: Any = 0.0  # of this rank's targets since the last entry, as is the next count
        self._labels: Any = 0
        self._too_long, self._began = 0, 0.0

    def run(self) -> None:
        plan, is_leader = self._plan, int(os.environ.get("RANK", 0)) == 0
        if not self._options.untouched:
            self._train()
        if not is_leader:
            return
        losses, chosen = dict(self._curve("valid")), []
        if not self._has_diverged():
            chosen = self._chosen_updates()
            saved = list_trainer_checkpoints(plan.checkpoints)
            checkpoints.load_mean(self._network, [saved[updates] for updates in chosen])
            networks.save(self._network, self._options.kind, plan.out)
        seconds, tokens = (sum(y for _, y in self._curve(key)) for key in ("seconds", "tokens"))
        positions = {key for entry in self._history for key in entry if key.startswith("entropy ")}
        Summary(
            updates=max([0, *(entry["step"] for entry in self._history)]),
            averaged_updates=chosen,
            checkpoints_kept=True,
            out_of_memory_steps=0,
            sentences_too_long=self._too_long,
            parameters=networks.count_weights(self._network),
            tokens_per_second=round(tokens / seconds, 1) if seconds else None,
            diverged=self._has_diverged(),
            valid_loss=self._final_loss(losses, chosen),
            train_curve=self._curve("train"),
            valid_curve=self._curve("valid"),
            entropy_curves={key.split()[1]: self._curve(key) for key in sorted(positions)},
        ).write(plan.summary)

    def _final_loss(self, losses: dict[int, float], chosen: list[int]) -> float | None:
        if self._options.untouched:
            self._network.to("cuda" if self._plan.on_gpus else "cpu")
            return self._validation_loss()
        return losses[chosen[-1]] if chosen else None

    def _train(self) -> None:
        plan = self._plan
        self._batches = Batches(plan, self._options, self._data, self._tokens)
        self._too_long = self._batches.too_long
        self._trainer = _Trainer(
            self._network,
            self._arguments(len(self._batches.updates)),
            data_collator=lambda batches: batches[0],
            train_dataset=self._batches,
            compute_loss_func=self._loss,
            callbacks=[self],
        )
        self._trainer.remove_callback(transformers.PrinterCallback)
        last = [*list_trainer_checkpoints(plan.checkpoints).values()][-1:]
        checkpoints.load_mean(self._network, last)
        self._trainer.train(resume_from_checkpoint=str(last[0]) if last else None)
        self._history = [entry for entry in self._history if "total_flos" not in entry]

    def _arguments(self, updates: int) -> transformers.TrainingArguments:
        plan, given = self._plan, self._options
        warmup = _INVERSE_SQRT_WARMUP if given.lr_scheduler == "inverse_sqrt" else 0
        self._save_every = given.save_interval_updates or self._batches.per_epoch
        self._log_every = given.log_interval or min(100, max(1, updates // 50))
        return transformers.TrainingArguments(
            output_dir=str(plan.checkpoints / checkpoints.STAGING),
            seed=plan.seed,
            max_steps=updates,
            # An item of `Batches` is a whole step, and they are in order already.
            per_device_train_batch_size=1,
            train_sampling_strategy="sequential",
            remove_unused_columns=False,
            gradient_accumulation_steps=given.update_freq,
            learning_rate=given.lr or 0,
            lr_scheduler_type=_SCHEDULES[given.lr_scheduler],
            warmup_steps=warmup if given.warmup_updates is None else given.warmup_updates,
            adam_beta1=given.adam_betas[0],
            adam_beta2=given.adam_betas[1],
            adam_epsilon=given.adam_eps,
            weight_decay=given.weight_decay,
            max_grad_norm=given.clip_norm,
            fp16=given.fp16,
            bf16=given.bf16,
            use_cpu=not plan.on_gpus,
            ddp_backend="gloo" if plan.ranks > 1 and not plan.on_gpus else None,
            ddp_find_unused_parameters=True,  # a user's merger may have some
            dataloader_pin_memory=plan.on_gpus,
            # The callbacks below decide when to log and to save.
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            report_to="none",
        )

    def _loss(self, outputs: Any, labels: Tensor, num_items_in_batch: Tensor) -> Tensor:
        """Give a step's share of its update's loss, which is a mean over all target tokens."""
        smoothing = self._options.label_smoothing
        loss = nats_of(outputs.logits, labels, smoothing).sum()
        nats = nats_of(outputs.logits.detach(), labels).sum() if smoothing else loss.detach()
        self._nats, self._labels = self._nats + nats, self._labels + labels.ne(IGNORED).sum()
        return loss / num_items_in_batch

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._history = state.log_history
        self._began = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        done = state.global_step
        must_save = done % self._save_every == 0 or done == state.max_steps
        if done % self._log_every and not must_save:
            return
        sums = torch.stack([self._nats, self._labels.float()])
        nats, labels = self._trainer.accelerator.reduce(sums, "sum").tolist()
        entry = {"step": done, "train": round(nats / labels / math.log(2), 3), "tokens": labels}
        entry["seconds"] = time.perf_counter() - self._began
        if must_save:
            entry |= self._validate()
        self._history.append(entry)
        if state.is_world_process_zero:
            self._plan.report_progress(entry, state.max_steps)
        control.should_training_stop |= self._has_diverged()
        control.should_save = must_save and not self._has_diverged()
        self._nats, self._labels, self._began = 0.0, 0, time.perf_counter()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer.accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            recent = [updates for updates, _ in self._curve("valid")][-max(2, self._plan.average) :]
            keep = {*recent, *self._chosen_updates()}
            checkpoints.publish(self._plan.checkpoints, state.global_step, keep)
        self._trainer.accelerator.wait_for_everyone()
        self._began = time.perf_counter()

    def _validate(self) -> dict[str, float]:
        """Measure the loss, and the couplings' entropy on a batch of middling length."""
        fitting = list(filter(self._tokens.fits, self._valid))
        groups = by_length([pair.size for pair in fitting], self._options.max_tokens)
        batch = self._tokens.batch([fitting[index] for index in groups[len(groups) // 2]])
        with torch.random.fork_rng():  # so that how often it is done changes no weight
            by_position = entropies(self._network, batch)
            measures = {f"entropy {at}": round(value, 3) for at, value in by_position.items()}
            return {"valid": self._validation_loss(), **measures}

    def _validation_loss(self) -> float:
        with evaluating(self._network):
            losses = losses_of(self._network, self._tokens, self._valid, self._options.max_tokens)
        bits, tokens = map(sum, zip(*losses, strict=True))
        return round(bits / tokens, 4)

    def _has_diverged(self) -> bool:
        last = self._history[-1] if self._history else {}
        return not all(math.isfinite(last.get(key, 0)) for key in ("train", "valid"))

    def _curve(self, key: str) -> list[tuple[int, float]]:
        points = ((entry["step"], entry[key]) for entry in self._history if key in entry)
        return [(updates, value) for updates, value in points if math.isfinite(value)]

    def _chosen_updates(self) -> list[int]:
        """List the checkpoints whose mean is the model, if the training ended now."""
        curve = self._curve("valid")
        if self._plan.weights == "best":
            curve = sorted(curve, key=lambda point: point[1])[:1]
        return [updates for updates, _ in curve[-self._plan.average :]]


def _train_as_rank(rank: int | None, plan: Plan) -> None:
    if rank is not None:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(plan.ranks))
        os.environ["LOCAL_WORLD_SIZE"] = str(plan.ranks)
    try:
        if folders := [path for path in plugin_paths() if path.is_dir()]:
            from fairseq_caps.models.plugins import import_plugins

            import_plugins(folders)
        FineTuning(plan).run()
    except UsageError as error:
        sys.exit(f"error: {error}")


def main(argument: str) -> None:
    """Train. Unless torchrun has started the ranks, start them here, within our process group."""
    plan = Plan.model_validate_json(argument)
    if plan.ranks == 1:  # torchrun's variables would make Trainer wait for other ranks
        for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
            os.environ.pop(name, None)
    if plan.ranks > 1 and not plan.is_under_torchrun:
        try:
            torch.multiprocessing.spawn(_train_as_rank, (plan,), plan.ranks)
        except torch.multiprocessing.ProcessExitedException as error:
            if error.exit_code != 1:
                raise
            sys.exit(1)  # the rank has named the cause
    else:
        _train_as_rank(None, plan)
