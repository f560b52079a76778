"""`--task fast_translation`: fairseq's translation task, with a cheaper training step."""

import logging
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.dataclass import ChoiceEnum
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from torch import nn

from fairseq_caps.models.fast_modules import FusedCriterion, speed_up
from fairseq_caps.training.precision import cpu_has_bf16

logger = logging.getLogger(__name__)

NAME = "fast_translation"
_PRECISIONS: Any = ChoiceEnum(["auto", "fp32", "bf16"])


@dataclass
class FastTranslationConfig(TranslationConfig):
    cpu_precision: _PRECISIONS = field(
        default="auto",
        metadata={"help": "of matrix products on a CPU; auto takes bf16 if the processor has it"},
    )


@register_task(NAME, dataclass=FastTranslationConfig)
class FastTranslationTask(TranslationTask):
    """The model, its checkpoints, validation and decoding are those of `--task translation`."""

    def build_model(self, *args: Any, **kwargs: Any) -> Any:
        model = super().build_model(*args, **kwargs)
        speed_up(model)
        return model

    def build_criterion(self, *args: Any, **kwargs: Any) -> Any:
        criterion = super().build_criterion(*args, **kwargs)
        if type(criterion) is not LabelSmoothedCrossEntropyCriterion:
            return criterion
        if criterion.report_accuracy or criterion.ignore_prefix_size:
            return criterion
        return FusedCriterion(self, criterion.sentence_avg, criterion.eps)

    def train_step(self, sample: Any, model: Any, criterion: Any, *args: Any, **kwargs: Any) -> Any:
        def forward(*inputs: Any) -> Any:  # the backward pass must be outside autocast
            with self._autocast(model):
                return criterion(*inputs)

        return super().train_step(sample, model, forward, *args, **kwargs)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        with self._autocast(model):  # for the products of Muon
            super().optimizer_step(optimizer, model, update_num)

    def _autocast(self, model: nn.Module) -> torch.autocast:
        weight = next(model.parameters())
        applies = weight.device.type == "cpu" and weight.dtype == torch.float32
        if applies and self.cfg.cpu_precision == "auto":
            self.cfg.cpu_precision = "bf16" if cpu_has_bf16() else "fp32"
            logger.info("matrix products are in %s on this processor", self.cfg.cpu_precision)
        return torch.autocast("cpu", enabled=applies and self.cfg.cpu_precision == "bf16")
