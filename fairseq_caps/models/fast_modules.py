"""Subclasses of fairseq's modules and criterion that train faster, and otherwise are the same."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.models.transformer import TransformerDecoder, TransformerDecoderBase
from fairseq.modules import FairseqDropout, MultiheadAttention
from torch import Tensor, nn

from fairseq_caps.training.dropout import dropout
from fairseq_caps.training.loss import smoothed_output_loss


def speed_up(model: nn.Module) -> None:
    """Change the classes in place, so that weights, hooks and random numbers stay as they are."""
    for module in model.modules():
        if type(module) is FairseqDropout:
            module.__class__ = FastDropout
        elif type(module) is MultiheadAttention:
            module.__class__ = FastAttention


class FastDropout(FairseqDropout):
    def forward(self, x: Tensor, inplace: bool = False) -> Tensor:
        return dropout(x, self.p) if self.training and self.p else super().forward(x, inplace)


class FastAttention(MultiheadAttention):
    """Attention that takes one path in training, and draws the same masks, with a merger or not."""

    def forward(
        self,
        query: Tensor,
        key: Any,
        value: Any,
        key_padding_mask: Tensor | None = None,
        incremental_state: Any = None,
        need_weights: bool = True,
        static_kv: bool = False,
        attn_mask: Tensor | None = None,
        **more: Any,
    ) -> Any:
        is_unusual = self.bias_k is not None or self.add_zero_attn or self.use_xformers
        is_unusual |= incremental_state is not None or need_weights or any(more.values())
        if is_unusual or not self.training:
            options = (key_padding_mask, incremental_state, need_weights, static_kv, attn_mask)
            return super().forward(query, key, value, *options, **more)
        projected = self.q_proj(query), self.k_proj(key), self.v_proj(value)
        # A CPU's attention is slower in bf16 than in fp32.
        dtype = query.dtype if query.device.type == "cpu" else projected[0].dtype
        # (t, b, d) -> (b, h, t, k)
        q, k, v = (x.to(dtype).unflatten(2, (self.num_heads, -1)).movedim(0, 2) for x in projected)
        bias = None if attn_mask is None else attn_mask.to(dtype)
        if key_padding_mask is not None:
            padding = key_padding_mask[:, None, None, :].bool()
            bias = torch.where(padding, -math.inf, q.new_zeros(()) if bias is None else bias)
        with torch.autocast("cpu", enabled=False):
            heads = F.scaled_dot_product_attention(q, k, v, bias, self.dropout_module.p)
        return self.out_proj(heads.movedim(2, 0).flatten(2)), None  # (b, h, t, k) -> (t, b, d)


class FusedCriterion(LabelSmoothedCrossEntropyCriterion):
    """The label-smoothed loss, which in training applies the decoder's output layer itself."""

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
            and not hasattr(model, "alignment_heads")  # `transformer_align` gives no features
            and type(decoder) in (TransformerDecoder, TransformerDecoderBase)
            and type(getattr(decoder, "output_projection", None)) is nn.Linear
            # These two kinds of data parallel must see each weight used inside the model.
            and not getattr(model, "find_unused_parameters", False)
            and not hasattr(model, "flatten_parameters")
        )


# fairseq resumes only with a criterion of the stored name, and this one computes the same.
FusedCriterion.__name__ = LabelSmoothedCrossEntropyCriterion.__name__
