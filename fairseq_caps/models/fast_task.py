"""`--task fast_translation`: fairseq's translation task, with a cheaper training step."""

import logging
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.dataclass import ChoiceEnum
from fairseq.models.transformer import TransformerDecoder, TransformerDecoderBase
from fairseq.modules import FairseqDropout, MultiheadAttention
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from torch import Tensor, nn

from fairseq_caps.training.dropout import dropout
from fairseq_caps.training.loss import smoothed_output_loss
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
        for module in model.modules():
            for name, child in module.named_children():
                # A stock attention leaves its dropout to torch, so a merger's must do as torch does.
                if type(child) is FairseqDropout and not isinstance(module, MultiheadAttention):
                    setattr(module, name, FastDropout(child.p, child.module_name))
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
            self.cfg.cpu_precision = "bf16" if cpu_has_bf16() else "fp32"  # checkpoints store it
            logger.info("matrix products are in %s on this processor", self.cfg.cpu_precision)
        return torch.autocast("cpu", enabled=applies and self.cfg.cpu_precision == "bf16")


class FastDropout(FairseqDropout):
    def forward(self, x: Tensor, inplace: bool = False) -> Tensor:
        return dropout(x, self.p) if self.training and self.p else super().forward(x, inplace)


class FusedCriterion(LabelSmoothedCrossEntropyCriterion):
    """In training, it takes the decoder's features, and applies the output layer itself."""

    def forward(self, model: Any, sample: Any, reduce: bool = True) -> Any:
        if self._can_fuse(model):
            sample = {**sample, "net_input": {**sample["net_input"], "features_only": True}}
        return super().forward(model, sample, reduce)

    def compute_loss(self, model: Any, net_output: Any, sample: Any, reduce: bool = True) -> Any:
        if not self._can_fuse(model):
            return super().compute_loss(model, net_output, sample, reduce)
        targets = model.get_targets(sample, net_output).flatten()
        real = targets.ne(self.padding_idx).nonzero()[:, 0]
        features = net_output[0].flatten(0, 1).index_select(0, real)  # (b, t, d) -> (n, d)
        weight = model.decoder.output_projection.weight
        return smoothed_output_loss(features, weight, targets[real], self.eps)

    def _can_fuse(self, model: Any) -> bool:
        decoder = getattr(model, "decoder", None)
        return (
            self.training
            and type(decoder) in (TransformerDecoder, TransformerDecoderBase)
            and type(getattr(decoder, "output_projection", None)) is nn.Linear
            # These two kinds of data parallel must see each weight used inside the model.
            and not getattr(model, "find_unused_parameters", False)
            and not hasattr(model, "flatten_parameters")
        )
