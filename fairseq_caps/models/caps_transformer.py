"""fairseq's Transformer, with capsule blocks in place of some output projections."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

import torch
from fairseq.models import register_model
from fairseq.models.transformer import TransformerModel, base_architecture
from fairseq.modules.transformer_layer import (
    TransformerDecoderLayerBase,
    TransformerEncoderLayerBase,
)
from torch import Tensor

from fairseq_caps.errors import UsageError
from fairseq_caps.models.checkpoints import FORMAT_VERSION, check_format
from fairseq_caps.models.flags import DEFAULTS, add_flags, check_freezing, read_layout, unused_flags
from fairseq_caps.models.positions import Position
from fairseq_caps.models.watching import EntropyLog
from fairseq_caps.routing import CapsuleBlock

logger = logging.getLogger(__name__)


def complete_args(args: Namespace, **sizes: object) -> None:
    """Fill in what was not given, from `sizes`, our defaults and then fairseq's; and check it."""
    for name, default in {**sizes, **DEFAULTS, "caps_format_version": FORMAT_VERSION}.items():
        setattr(args, name, getattr(args, name, default))
    base_architecture(args)
    check_format(args)
    read_layout(args)
    check_freezing(args)


@register_model("caps_transformer")
class CapsTransformerModel(TransformerModel):
    """The capsule Transformer of Gu and Feng (2019)."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._entropy_log = EntropyLog()

    @classmethod
    def hub_models(cls) -> dict[str, Any]:
        return {}  # the inherited ones are stock models

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        add_flags(parser)

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> "CapsTransformerModel":
        complete_args(args)
        layout = read_layout(args)
        # Blocks come last, so that one seed gives all other weights the stock model's values.
        model: CapsTransformerModel = super().build_model(args, task)
        if args.caps_freeze_base:  # before the blocks; a kept projection stays frozen
            model.requires_grad_(False)
        for position, settings in layout.items():
            block = CapsuleBlock(**asdict(settings), backend=args.caps_backend)
            model._attach(position, block)
            logger.info("capsule block at %s: %s", position, block.extra_repr())
        for flag in unused_flags(args):
            logger.warning("%s has no effect with --caps-routing %s", flag, args.caps_routing)
        return model

    def set_num_updates(self, num_updates: int) -> None:
        super().set_num_updates(num_updates)
        self._entropy_log.updates = num_updates

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        with self._entropy_log.step(self, src_tokens, prev_output_tokens):
            return super().forward(src_tokens, src_lengths, prev_output_tokens, *args, **kwargs)

    def _attach(self, position: Position, block: CapsuleBlock) -> None:
        layer = getattr(self, position.stack).layers[position.layer - 1]
        if not isinstance(layer, TransformerEncoderLayerBase | TransformerDecoderLayerBase):
            raise UsageError(
                f"--caps-positions {position}: --ddp-backend fully_sharded has sharded that layer; "
                "use another --ddp-backend"
            )
        if hasattr(layer, "can_use_fastpath"):
            raise UsageError(
                f"--caps-positions {position}: fairseq 0.12.2 decodes with a fused encoder that "
                "would skip the block; use Dec and ED positions, or fairseq 0.12.3"
            )
        attention = getattr(layer, position.attention)
        if block.settings.keep_out_proj:
            block.projection = attention.out_proj
        attention.out_proj = block
        # Otherwise fairseq hands `out_proj.weight` to torch's attention and never calls the
        # module. Its xFormers path does call it, and this switch would turn that path off.
        attention.skip_embed_dim_check = not attention.use_xformers
        if position.kind == "Dec":
            attention.register_forward_pre_hook(_make_mask_finite, with_kwargs=True)


def _make_mask_finite(_: object, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Swap the future mask's -inf for a number that still gets a weight of exactly zero.

    Under `--left-pad-target` a padding position may attend to nothing. torch's attention allows
    that; fairseq's own, which a block needs, would give NaN.
    """
    mask = kwargs.get("attn_mask")
    if mask is not None:
        # Within fp16's range whatever the mask's type, since --amp adds it to fp16 scores.
        kwargs = {**kwargs, "attn_mask": mask.clamp(min=torch.finfo(torch.float16).min / 2)}
    return args, kwargs
