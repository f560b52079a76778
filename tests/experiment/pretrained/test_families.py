"""Each family is held to transformers' own way of using it, as its model cards show."""

import math

import pytest
import torch
import transformers

from fairseq_caps.corpora.settings import Settings
from fairseq_caps.corpora.toy import sentence_pairs
from fairseq_caps.experiment.backends.base import SavedModel
from fairseq_caps.experiment.backends.huggingface import networks, options
from fairseq_caps.experiment.backends.huggingface.model import HuggingFaceModel
from fairseq_caps.experiment.backends.huggingface.tokens import Tokens
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.recipe import Pretrained

PAIRS = list(sentence_pairs(4, seed=5))
SOURCES = [source for source, _ in PAIRS]
CODES = {
    **dict.fromkeys(("t5", "mt5", "marian", "marian-multi")),
    "m2m": ("en", "de"),
    "nllb": ("eng_Latn", "deu_Latn"),
    **dict.fromkeys(("mbart", "mbart50"), ("en_XX", "de_DE")),
}


@pytest.fixture
def load(model_folder, tmp_path):
    def load(family, system="--untouched", search="--beam 3 --max-len-b 7", change=lambda _: None):
        given = flags.read(
            f"--lr 1 --max-tokens 9 --update-freq 1 --caps-backend eager {system}", {}
        )
        given, base = options.for_training(given, "here"), model_folder(family)
        network = networks.build(base, given, family)
        with torch.no_grad():
            change(network)
        networks.save(network, given.kind, tmp_path / "model")
        languages = Settings(source_lang="en", target_lang="de")
        saved = SavedModel(tmp_path / "model", base, languages, Pretrained(pretrained=family))
        return HuggingFaceModel(saved, flags.read(search, {}), cpu=True), network.eval()

    return load


@pytest.mark.parametrize("family", CODES)
def test_translations_and_losses_are_those_of_transformers(family, load, model_folder):
    model, _ = load(family)
    codes = dict(zip(("src_lang", "tgt_lang"), CODES[family] or (), strict=False))
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder(family), **codes)
    plain = transformers.AutoModelForSeq2SeqLM.from_pretrained(model_folder(family))
    language = tokenizer(text_target="").input_ids[-1 if family == "mbart" else 0]
    key = "decoder_start_token_id" if family == "mbart" else "forced_bos_token_id"
    forced, is_forced = {key: language} if codes else {}, bool(codes) and family != "mbart"
    ours = zip(model.predict(SOURCES, length_penalty=0), model.loss(PAIRS), strict=True)
    for (source, target), (prediction, (bits, count)) in zip(PAIRS, ours, strict=True):
        source = f">>deu<< {source}" if family == "marian-multi" else source
        batch = tokenizer(source, text_target=target, return_tensors="pt")
        labels = batch.pop("labels")
        search = {"num_beams": 3, "length_penalty": 0, "early_stopping": True}
        (ids,) = plain.generate(**batch, **forced, **search, max_new_tokens=8 + is_forced)
        assert [
            *model.tokens.prompt,
            *model.search(batch.input_ids.tolist(), 1, 0)[0][0],
        ] == ids.tolist()
        text = tokenizer.decode(ids, skip_special_tokens=True)
        assert prediction.hypotheses[0].text == text.strip()
        nats = -plain(**batch, labels=labels).logits.log_softmax(2).gather(2, labels[..., None])
        nats = nats[labels != language] if codes else nats
        assert (bits, count) == (pytest.approx(nats.sum().item() / math.log(2)), nats.numel())


@pytest.mark.parametrize(
    ("family", "system"),
    [
        ("mt5", "--caps-routing dynamic --caps-freeze-base"),
        ("nllb", "--caps-routing gate"),
        ("marian", "--lora --caps-freeze-base"),
        ("marian", "--caps-positions none"),
        ("mbart50", "--caps-positions none"),
    ],
)
def test_what_was_trained_comes_back_whole(family, system, load):
    def train(network):
        for weight in filter(lambda weight: weight.requires_grad, network.parameters()):
            weight.add_(0.1 * torch.randn_like(weight))

    untrained = load(family, system)[0].loss(PAIRS)
    model, trained = load(family, system, change=train)
    loaded = model.loss(PAIRS)
    model.network = trained
    assert loaded == [(pytest.approx(bits), count) for bits, count in model.loss(PAIRS)]
    assert loaded != untrained


def test_a_damaged_or_missing_file_never_passes_for_the_untouched_model(
    load, tmp_path, model_folder
):
    load("t5", "--lora --caps-freeze-base")
    (tmp_path / "model/adapter_model.safetensors").unlink()
    with pytest.raises(ValueError, match="safetensors is missing"):
        networks.load(tmp_path / "model", model_folder("t5"), torch.float32, "cpu")


def test_layerdrop_cannot_drop_the_only_layer_that_trains(model_folder):
    assert transformers.AutoConfig.from_pretrained(model_folder("m2m")).decoder_layerdrop > 0
    assert networks.load_base(model_folder("m2m")).model.decoder.layerdrop == 0


def test_empty_long_and_cut_lines_are_marked(load):
    model, _ = load("marian", search="--beam 2 --max-len-b 2 --min-len 3")
    empty, short, long = model.predict([" ", SOURCES[0], f"{SOURCES[0]} " * 30], nbest=2)
    assert [hypothesis.text for hypothesis in empty.hypotheses] == ["", ""]
    assert (short.in_pieces, long.in_pieces) == (False, True)
    assert len(long.hypotheses[0].text) >= 30
    assert (empty.hypotheses[0].is_cut, short.hypotheses[0].is_cut) == (False, True)
    assert model.loss([(f"{SOURCES[0]} " * 30, "x")]) == [(0, 0)]


@pytest.mark.parametrize(
    ("family", "langs", "table", "message"),
    [
        ("nllb", ("en", "zh"), {}, r"zh may be .*zho_Hans or zho_Hant.* set \[model\] target_lang"),
        ("m2m", ("src", "de"), {}, "no token for the language src"),
        ("mbart", ("en", "de"), {"target_lang": "fr_XX"}, "is fr_XX, but the data has de"),
        ("marian", ("de", "en"), {}, "source language is en, but the data's is de"),
        ("marian-multi", ("en", "it"), {}, "no token for the language it"),
        ("t5", ("en", "de"), {"target_lang": "de"}, "this model has no language tokens"),
    ],
)
def test_a_language_that_the_model_would_mistake_is_refused(
    family, langs, table, message, model_folder
):
    with pytest.raises(ValueError, match=message):
        Tokens(model_folder(family), Pretrained(pretrained="x", **table), langs)


@pytest.mark.parametrize(
    ("family", "lang", "code"),
    [("nllb", "zh_TW", "zho_Hant"), ("nllb", "pt_BR", "por_Latn"), ("mbart50", "zho", "zh_CN")],
)
def test_the_data_s_language_finds_the_model_s_token(family, lang, code, model_folder):
    tokens = Tokens(model_folder(family), Pretrained(pretrained="x"), ("en", lang))
    assert tokens.tokenizer.convert_ids_to_tokens(tokens.prompt) == ["</s>", code]
