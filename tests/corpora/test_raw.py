"""--raw: whatever goes in comes back."""

import io
import pickle
import random

import pytest
import sentencepiece

from fairseq_caps.cli import main
from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.folder import PreparedOtherwiseError
from fairseq_caps.corpora.options import resolve
from fairseq_caps.corpora.reading.corpus import Bitext
from fairseq_caps.corpora.steps import subword_learning
from fairseq_caps.text.lines import read_lines

ODD = [
    *"aZé ß.\t\xa0\u3000\u2028\x85\x1c\u200c\u200b\xad\ufeff\u2581\u0301ﬁ\uff21語한😀„",
    *["  ", "<unk>", "</s>", "<0x41>", "@@ ", "&amp;", "madeupword0000", "Haus"],
]


def odd_lines(count):
    rng = random.Random(0)
    lines = ("".join(rng.choices(ODD, k=rng.randint(1, 12))) for _ in range(count))
    return [line for line in lines if line.strip()]


def own_model(small, **options):
    model = io.BytesIO()
    lines = (text for pair in small.pairs["train"] for text in pair)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=model, vocab_size=45, minloglevel=2, **options
    )
    (small.folder / "own.model").write_bytes(model.getvalue())
    return {"subword_model": small.folder / "own.model", "vocab_size": None}


@pytest.mark.parametrize("options", [{}, {"subword": "bpe"}, {"vocab": "separate"}])
def test_any_text_comes_back_through_the_dictionary(small, options):
    small.write_pairs("train", small.pairs["train"] + [("the\xa0house", "das\u3000Haus")] * 20)
    data = small(raw=True, vocab_size=330, **options)
    known = {line.split(" ")[0] for line in read_lines(data.data_bin / "dict.en.txt")}
    for line in odd_lines(500):
        pieces = data.encode(line)
        assert set(pieces.split()) <= known
        assert data.decode(pieces) == line
    assert data.encode(" \t") == data.decode("") == ""
    assert pickle.loads(pickle.dumps(data)).encode("the house\n") == data.encode("the house")


def test_no_output_of_a_model_breaks_its_line(small):
    data = small(raw=True, vocab_size=330)
    assert data.decode("\u2581a <0x0A> b <0x0D> c <0xE8> <unk>") == "a b c\ufffd<unk>"


@pytest.mark.slow
def test_fairseq_reads_the_references_back(small):
    from fairseq.data import Dictionary
    from fairseq.data.indexed_dataset import MMapIndexedDataset

    lines = [
        "Erste Zeile",
        *(line.replace("@@ ", "").replace("\u2581", "") for line in odd_lines(60)),
    ]
    lines = [line for line in lines if line.strip() and not line.endswith("\t")]
    lines += ["Ohne Tabulator"] * 20
    small.write_pairs("news", [("the", line) for line in lines])
    data = small(raw=True, vocab_size=330)
    dictionary = Dictionary.load(str(data.data_bin / "dict.de.txt"))
    rows = MMapIndexedDataset(str(data.data_bin / "test.en-de.de"))
    assert [data.decode(dictionary.string(rows[n])) for n in range(len(lines))] == lines
    assert data.manifest["sets"][1]["ceiling"] == 100


def test_command_and_manifest(small, capsys):
    small.write_pairs("train", [("the " * 40, "das " * 40), *small.pairs["train"]])
    small.write_pairs("news", [small.pairs["train"][0], ("Zebra!", "„Ein Zebra“ ist kein Pferd.")])
    main(
        [
            *(word for word in small.argv() if word != "--moses"),
            "--vocab-size=330",
            "--max-words=39",
        ]
    )
    out, err = capsys.readouterr()
    manifest = Prepared(small.out).manifest
    assert manifest["settings"]["subword"] == "unigram"
    assert set(manifest["tools"]) == {"fairseq-caps", "sentencepiece"}
    assert [one["unknown_rate"] for one in manifest["sets"]] == [{"en": 0, "de": 0}] * 2
    assert "over 39 pieces" in out
    assert out.count("100.00") == 2
    assert "1 of the 2 source sentences of news also occur" in err
    assert "perfect translation" not in err
    with pytest.raises(PreparedOtherwiseError, match="with --raw, not --moses"):
        small()


def test_the_same_files_with_any_workers_and_after_damage(small, capsys):
    first = small("first", raw=True, vocab_size=330, workers=1)
    assert small(raw=True, vocab_size=330, workers=2).fingerprint == first.fingerprint
    (small.out / "subwords" / "sentencepiece.model").unlink()
    assert small(raw=True, vocab_size=330).fingerprint == first.fingerprint
    capsys.readouterr()
    small(raw=True, vocab_size=330, max_ratio=3.0, overwrite=True)
    assert "models: kept from an earlier run" in capsys.readouterr().err


def test_too_few_pieces_and_no_text(small):
    with pytest.raises(ValueError, match=r"--vocab-size 40: too small; .* 256 bytes alone take 2"):
        small(raw=True)
    small.write_pairs("train", [("", " ")])
    with pytest.raises(ValueError, match=r"train\.en is empty"):
        small(raw=True)


def test_a_corpus_limit_in_words_is_not_taken_for_pieces():
    assert resolve("wmt14-en-de").settings.max_words == 80
    assert resolve("wmt14-en-de", raw=True).settings.max_words == 250
    assert resolve("wmt14-en-de", raw=True, max_words=80).settings.max_words == 80


@pytest.mark.parametrize(
    "shape", [{}, {"add_dummy_prefix": False}, {"treat_whitespace_as_suffix": True}]
)
def test_own_model_needs_no_byte_fallback(small, shape):
    keeping = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    data = small(**own_model(small, **keeping, **shape))
    stored = data.folder / "subwords" / "sentencepiece.model"
    assert stored.read_bytes() == (small.folder / "own.model").read_bytes()
    lines = odd_lines(200)
    assert [data.decode(data.encode(line)) for line in lines] == lines


def test_own_model_that_normalises_is_told_and_is_an_input(small, capsys):
    small.write_pairs("dev", [("the house", "das ﬁne Haus geht unter \u2026")])
    options = own_model(small)
    assert small(**options).manifest["sets"][0]["ceiling"] < 98
    assert "the subword model normalises text" in capsys.readouterr().err
    own_model(small, model_type="bpe")
    with pytest.raises(PreparedOtherwiseError, match=r"before .*own.model changed"):
        small(**options)


def test_the_sample_is_bounded_and_from_the_whole_corpus(monkeypatch):
    monkeypatch.setattr(subword_learning, "MAX_CHARACTERS", 5_000)
    job = resolve("custom", source_lang="en", target_lang="de", train="t", valid="v", raw=True)
    text = Bitext("t", 9000, lambda: ((f"e{n:04}", f"d{n:04}") for n in range(9000)))
    lines = subword_learning.sample([text], ["de"], job)
    assert len(lines) == 1000
    assert {line[0] for line in lines} == {"d"}
    assert 450 < sum(int(line[1:]) < 4500 for line in lines) < 550
    assert subword_learning.sample([text], ["de"], job) == lines
