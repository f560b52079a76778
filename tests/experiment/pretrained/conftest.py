"""Tiny random models of each family, with real tokenisers learned from the toy corpus."""

import functools
import json

import pytest
import sentencepiece
import torch
import transformers

from fairseq_caps.corpora.toy import sentence_pairs

RECIPE = '''
format_version = 1
seeds = [1]

[data]
corpus = "custom"
source_lang = "en"
target_lang = "de"
train = "text/train"
valid = "text/dev"
test = ["text/news"]
vocab_size = 330

[model]
pretrained = "MODEL"
prefix = "say: "

[train]
flags = """
--lr 1e-2 --max-update 6 --save-interval-updates 2 --max-tokens 200
--caps-freeze-base --caps-backend eager
"""
tokens_per_update = 400

[decode]
flags = "--beam 2 --max-len-b 6"

[score]
endpoint = ["news"]

[systems]
untouched.flags = "--untouched"
lora.flags = "--lora"
em.flags = "--caps-routing em --caps-iterations 2"
'''
_T5 = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 2, "num_heads": 4}
_BART = {
    **{"d_model": 16, "max_position_embeddings": 200, "init_std": 0.3},
    **{
        f"{stack}_{name}": size
        for stack in ("encoder", "decoder")
        for name, size in {"layers": 1, "ffn_dim": 16, "attention_heads": 4}.items()
    },
}
_MODELS = {
    "t5": "T5ForConditionalGeneration",
    "mt5": "MT5ForConditionalGeneration",
    **dict.fromkeys(("marian", "marian-multi"), "MarianMTModel"),
    **dict.fromkeys(("m2m", "nllb"), "M2M100ForConditionalGeneration"),
    **dict.fromkeys(("mbart", "mbart50"), "MBartForConditionalGeneration"),
}


def _tokenizer(family, root):
    spm = str(root / "pieces.model")
    learned = sentencepiece.SentencePieceProcessor(spm)
    pieces = [learned.id_to_piece(index) for index in range(3, len(learned))]
    specials = (
        ["<pad>", "</s>", "<unk>"] if family.endswith("t5") else ["<s>", "<pad>", "</s>", "<unk>"]
    )
    marks = {"marian-multi": [">>fra<<", ">>deu<<"]}.get(family, [])
    ids = {piece: index for index, piece in enumerate([*specials, *pieces, *marks])}
    (vocab := root / f"{family}.json").write_text(json.dumps(ids))
    scored = [(piece, -1.0) for piece in ids]
    if family.endswith("t5"):
        return transformers.T5Tokenizer(vocab=scored, extra_ids=0)
    if "marian" in family:
        target = "mul" if marks else "de"
        return transformers.MarianTokenizer(spm, spm, str(vocab), None, "en", target)
    if family == "m2m":
        codes = transformers.M2M100Tokenizer(str(vocab), spm).lang_token_to_id
        return transformers.M2M100Tokenizer(str(vocab), spm, additional_special_tokens=[*codes])
    if family == "nllb":
        return transformers.NllbTokenizer(vocab=ids)
    return {"mbart": transformers.MBartTokenizer, "mbart50": transformers.MBart50Tokenizer}[family](
        vocab=scored
    )


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("pretrained")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(
            side for pair in sentence_pairs(480, seed=3) for side in (*pair, "say:")
        ),
        model_prefix=str(root / "pieces"),
        vocab_size=150,
        character_coverage=1,
        minloglevel=2,
    )

    @functools.cache
    def make(family):
        tokenizer, kind = _tokenizer(family, root), getattr(transformers, _MODELS[family])
        padding, end = tokenizer.pad_token_id, tokenizer.eos_token_id
        config = kind.config_class(
            **(_T5 if family.endswith("t5") else _BART),
            vocab_size=max(tokenizer.get_vocab().values()) + 1,
            pad_token_id=padding,
            eos_token_id=end,
            forced_eos_token_id=None,
            decoder_start_token_id=padding if family.endswith("t5") or "marian" in family else end,
        )
        torch.manual_seed(0)
        model = kind(config)
        model.generation_config.bad_words_ids = [[padding]]  # as Marian's models have it
        model.save_pretrained(root / family)
        tokenizer.save_pretrained(root / family)
        return root / family

    return make


@pytest.fixture(scope="session")
def with_model(new_lab, model_folder):
    def make(root):
        lab = new_lab(root)
        lab.recipe.write_text(RECIPE.replace("MODEL", str(model_folder("t5"))))
        return lab

    return make


@pytest.fixture
def lab(tmp_path, with_model):
    return with_model(tmp_path)
