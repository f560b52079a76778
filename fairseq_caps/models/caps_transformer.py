"""fairseq's Transformer with mergers in place of some output projections, and its named sizes."""

import logging
import re
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from typing import Any

import torch
from fairseq.models import register_model, register_model_architecture, transformer
from fairseq.modules.checkpoint_activations import unwrap_checkpoint
from fairseq.modules.transformer_layer import (
    TransformerDecoderLayerBase,
    TransformerEncoderLayerBase,
)
from fairseq.tasks import TASK_REGISTRY
from torch import Tensor

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.models import flags
from fairseq_caps.models.checkpoints import FORMAT_VERSION, stored_layout
from fairseq_caps.models.recording import attention_at, layer_at, mergers_of
from fairseq_caps.models.training import AuxiliaryLoss, EntropyLog, loss_terms
from fairseq_caps.routing.attach import attach
from fairseq_caps.routing.positions import Position
from fairseq_caps.routing.randomness import keep_on_side_stream
from fairseq_caps.routing.registry import built_in_mergers
from fairseq_caps.routing.trial import find_fault

logger = logging.getLogger(__name__)


def complete_args(args: Namespace, **sizes: object) -> None:
    """Fill in the flags that were left out, from `sizes` or else the defaults, and check them."""
    is_stored = hasattr(args, "caps_format_version")
    for name, default in {**sizes, "caps_format_version": FORMAT_VERSION}.items():
        setattr(args, name, getattr(args, name, default))
    transformer.base_architecture(args)
    flags.complete_flags(args)
    if not is_stored:
        _check_task(TASK_REGISTRY.get(getattr(args, "task", None)))
        args.merger_is_built_in = args.caps_routing in built_in_mergers()
    layout = stored_layout(args, "the checkpoint") if is_stored else flags.read_layout(args)
    if not layout and not is_stored:
        flags.read_spec(args, "decoder")  # a mistyped flag is an error even where it is unused
    flags.check_freezing(args, layout)
    flags.read_disagreement(args)
    for spec in layout.values():
        if spec.kind not in built_in_mergers().values() and (fault := find_fault(spec)):
            raise OptionError("--caps-routing", args.caps_routing, fault)


def _check_task(kind: type | None) -> None:
    """Refuse those of fairseq's tasks that do not map text to text. A user's task is trusted."""
    package, _, name = kind.__module__.rpartition(".") if kind else ("", "", "")
    if package == "fairseq.tasks" and not re.search("translation|denoising|dummy_mt", name):
        reason = "this model has an encoder and a decoder, for translation"
        raise OptionError("--task", name, reason)


@register_model("caps_transformer")
class CapsTransformerModel(transformer.TransformerModel):
    """The capsule Transformer of Gu and Feng (2019)."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._entropy_log = EntropyLog()
        self._auxiliary_loss: AuxiliaryLoss | None = None

    @classmethod
    def hub_models(cls) -> dict[str, Any]:
        return {}  # the inherited ones are stock models

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        flags.add_flags(parser)

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> "CapsTransformerModel":
        _check_task(type(task))
        complete_args(args)
        layout = flags.read_layout(args)
        # Mergers come last, so that one seed gives all other weights the stock model's values.
        model: CapsTransformerModel = super().build_model(args, task)
        if args.caps_freeze_base:  # before the mergers; a kept projection stays frozen
            model.requires_grad_(False)
        disagreeing = flags.read_disagreement(args)
        for index, position in enumerate(dict.fromkeys([*layout, *disagreeing])):
            flag = "--caps-positions" if position in layout else "--caps-disagreement-positions"
            attention = _expose_heads(model, position, flag)
            if position in layout:
                merger = attach(attention, layout[position], backend=args.caps_backend)
                if type(merger) not in built_in_mergers().values():  # ours draw no numbers
                    keep_on_side_stream(merger, salt=index)  # so dropout's masks are stock's
                logger.info("merger at %s: %s", position, merger.extra_repr())
        if terms := loss_terms(args, mergers_of(model), disagreeing):
            model._auxiliary_loss = AuxiliaryLoss(terms)
        for term in terms:
            if hasattr(layer := layer_at(model, term.position), "precheckpoint_forward"):
                unwrap_checkpoint(layer)  # or the loss would have no gradient for the heads
                logger.warning("the layer of %s keeps its activations, for a loss", term.position)
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise UsageError(f"--caps-freeze-base: {args.caps_routing} has no weights of its own")
        for flag in flags.unused_flags(args):
            logger.warning("%s has no effect with --caps-routing %s", flag, args.caps_routing)
        return model

    def take_former_temperature(self, args: Namespace) -> None:
        """Become the model that `args` would have built with `--caps-former-temperature`."""
        args.caps_former_temperature = True
        for position, merger in mergers_of(self).items():
            merger.options = merger.Options(**dict(flags.read_spec(args, position.stack).options))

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
        tokens = (self, src_tokens, prev_output_tokens)
        auxiliary = self._auxiliary_loss.step(*tokens) if self._auxiliary_loss else nullcontext()
        with self._entropy_log.step(*tokens), auxiliary as loss:
            output = super().forward(src_tokens, src_lengths, prev_output_tokens, *args, **kwargs)
        if loss:  # data parallel looks in the output for the weights that take part
            output[1].update(loss)
        return output


def _expose_heads(model: Any, position: Position, flag: str) -> Any:
    """Make the attention at `position` call its `out_proj` with the heads, and return it."""
    layer = layer_at(model, position)
    if not isinstance(layer, TransformerEncoderLayerBase | TransformerDecoderLayerBase):
        raise UsageError(
            f"{flag} {position}: --ddp-backend fully_sharded has sharded that layer; "
            "use another --ddp-backend"
        )
    attention = attention_at(model, position)
    # Otherwise fairseq hands `out_proj.weight` to torch's attention and never calls the
    # module. Its xFormers path does call it, and this switch would turn that path off.
    attention.skip_embed_dim_check = not attention.use_xformers
    if position.kind == "Dec":
        attention.register_forward_pre_hook(_make_mask_finite, with_kwargs=True)
    return attention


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


@register_model_architecture("caps_transformer", "caps_transformer_base")
def base(args: Namespace) -> None:
    complete_args(args)


@register_model_architecture("caps_transformer", "caps_transformer_big")
def big(args: Namespace) -> None:
    transformer.transformer_vaswani_wmt_en_de_big(args)
    complete_args(args)


@register_model_architecture("caps_transformer", "caps_transformer_tiny")
def tiny(args: Namespace) -> None:
    """Give the sizes of Transformer-Tiny (Wu et al. 2021). The decoder has the encoder's widths."""
    complete_args(
        args,
        encoder_layers=4,
        decoder_layers=4,
        encoder_embed_dim=128,
        encoder_ffn_embed_dim=256,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
        dropout=0.3,
    )
