import pytest
import torch
import transformers

from fairseq_caps.pretrained import hooks

WORDS = 40
_TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "eos_token_id": 1}
_ENCODER = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
_TEXT = {**_TOKENS, **_ENCODER, "intermediate_size": 32}
_IMAGES = {**_ENCODER, "image_size": 8, "patch_size": 4}
_T5 = {**_TOKENS, "d_model": 24, "d_kv": 6, "d_ff": 32, "num_layers": 2, "num_heads": 4}
_BART = {
    **_TOKENS,
    **{"d_model": 24, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "max_position_embeddings": 32},
    **{"encoder_layers": 2, "decoder_layers": 3, "decoder_start_token_id": 2},
    **{"encoder_attention_heads": 4, "decoder_attention_heads": 3, "forced_eos_token_id": None},
}
_MODELS = {
    "t5": ("T5ForConditionalGeneration", {**_T5, "decoder_start_token_id": 0}),
    "t5-encoder": ("T5EncoderModel", _T5),
    "bart": ("BartForConditionalGeneration", _BART),
    "marian": ("MarianMTModel", _BART),
    "bert": ("BertForSequenceClassification", _TEXT),
    "roberta": ("RobertaForMaskedLM", _TEXT),
    "vit": ("ViTForImageClassification", {**_IMAGES, "intermediate_size": 32}),
    "dinov2": ("Dinov2Model", _IMAGES),
    "gpt2": ("GPT2LMHeadModel", {**_TOKENS, **_ENCODER, "bos_token_id": 2}),
    "llama": ("LlamaForCausalLM", {**_TEXT, "num_key_value_heads": 2}),
    "qwen2": ("Qwen2ForCausalLM", {**_TEXT, "num_key_value_heads": 2}),
    "m2m": ("M2M100ForConditionalGeneration", _BART),
    "mbart": ("MBartForConditionalGeneration", _BART),
    "mt5": ("MT5ForConditionalGeneration", {**_T5, "decoder_start_token_id": 0}),
    **{
        name.lower(): (f"{name}ForCausalLM", {**_TEXT, "num_key_value_heads": 2, "head_dim": 8})
        for name in ("Mistral", "Qwen3", "Gemma", "Gemma2", "Gemma3")
    },
    "olmo": ("OlmoForCausalLM", {**_TEXT, "num_key_value_heads": 2}),  # of no known family
}


class Tiny:
    """Random models, which are equal each time, and inputs for them."""

    def __call__(self, name, **changes):
        kind, sizes = _MODELS[name]
        kind = getattr(transformers, kind)
        torch.manual_seed(0)
        return kind(kind.config_class(**{**sizes, **changes})).eval()

    def batch(self, model):
        """Three examples, of which the last is padded."""
        random, config = torch.Generator().manual_seed(1), model.config
        if hasattr(config, "image_size"):
            pixels = torch.randn(3, 3, 8, 8, generator=random)
            batch = {"pixel_values": pixels.to(model.dtype)}
        else:
            ids, target = torch.randint(3, WORDS, (2, 3, 7), generator=random)
            ids[2, 4:], target[2, 3:] = 0, -100
            batch = {"input_ids": ids, "attention_mask": ids.ne(0).long()}
        if hasattr(model, "classifier"):
            batch["labels"] = torch.tensor([0, 1, 1])
        elif hasattr(model, "lm_head"):
            own = ids.masked_fill(ids == 0, -100)
            batch["labels"] = target[:, :5].contiguous() if config.is_encoder_decoder else own
        return batch

    @torch.no_grad()
    def output(self, model):
        found = model(**self.batch(model))
        return found.logits if "logits" in found else found.last_hidden_state

    @torch.no_grad()
    def trained(self, model):
        """As if it were: its mergers no longer compute the stock model."""
        random = torch.Generator().manual_seed(2)
        for attention in hooks.attentions_of(model).values():
            for weight in hooks.merger_of(attention).parameters():
                weight.add_(0.3 * torch.randn(weight.shape, generator=random))
        return model


@pytest.fixture(scope="session")
def tiny():
    return Tiny()
