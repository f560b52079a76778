"""The named sizes, for `--arch`. A flag that is given wins over each of these values."""

from argparse import Namespace

from fairseq.models import register_model_architecture
from fairseq.models.transformer import transformer_vaswani_wmt_en_de_big

from fairseq_caps.models.caps_transformer import complete_args


@register_model_architecture("caps_transformer", "caps_transformer_base")
def base(args: Namespace) -> None:
    complete_args(args)


@register_model_architecture("caps_transformer", "caps_transformer_big")
def big(args: Namespace) -> None:
    transformer_vaswani_wmt_en_de_big(args)
    complete_args(args)


@register_model_architecture("caps_transformer", "caps_transformer_tiny")
def tiny(args: Namespace) -> None:
    """Transformer-Tiny of Wu et al. (2021). The decoder takes its widths from the encoder."""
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
