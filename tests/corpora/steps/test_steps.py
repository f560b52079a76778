"""Each step against the tool that it stands for."""

import collections
import io
import random
import unicodedata

import pytest
from sacremoses import MosesPunctNormalizer, MosesTokenizer
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from fairseq_caps.corpora.options import resolve
from fairseq_caps.corpora.steps import binary, blocks, cleaning, merges
from fairseq_caps.corpora.steps.words import Words
from fairseq_caps.text.lines import read_lines

PIECES = [
    *"aZ5 .,:;!?%()\"'`-<&|",
    *"\u201e\u201c\u201d\u2013\u2014\xb4\u2018\u201a\u2019\u2026\xab\xbb\xa0\xa0",
    *["  ", "Mr.", "No.", "z.B.", "n\xba", "\xbaC", "cm", "word", "..."],
]


def words(lang, rules=2, **options):
    other = "xx"
    given = {"source_lang": lang, "target_lang": other, "train": "t", "valid": "v", **options}
    return Words(lang, resolve("custom", **given, moses=True).remaking(rules).settings)


def by_sacremoses(lines, lang):
    normalizer, tokenizer = MosesPunctNormalizer(lang), MosesTokenizer(lang)
    return [tokenizer.tokenize(normalizer.normalize(line), escape=False) for line in lines]


@pytest.mark.parametrize(("lang", "rules"), [("en", 2), ("de", 1), ("fr", 2)])
@pytest.mark.slow
def test_words_are_sacremoses_on_dense_punctuation(lang, rules):
    rng = random.Random(0)
    lines = ["".join(rng.choices(PIECES, k=rng.randint(0, 25))) for _ in range(2500)]
    assert list(map(words(lang, rules).split, lines)) == by_sacremoses(lines, lang)


@pytest.mark.parametrize("lang", ["en", "de"])
@pytest.mark.slow
def test_words_are_sacremoses_on_news(shared_data, lang):
    lines = read_lines(shared_data / "wmt14_ende" / "plain" / f"newstest2014.{lang}")[:1000]
    lines = [line for line in lines if line.isprintable()]
    lines = [line for line in lines if lang == "en" or not {*"'\u2019"} & {*line}]
    assert list(map(words(lang).split, lines)) == by_sacremoses(lines, lang)


def test_what_is_patched_is_still_there():
    """Setting an attribute that a library no longer has would raise no error."""
    patched = "islower isanyalpha handles_nonbreaking_prefixes"
    patched += " ENGLISH_SPECIFIC_APOSTROPHE FR_IT_SPECIFIC_APOSTROPHE"
    assert set(patched.split()) <= set(dir(MosesTokenizer("en")))
    bpe = BPE(io.StringIO("#version: 0.2\na b\n"))
    bpe.segment_tokens(["abc"])
    assert list(bpe.cache) == ["abc"]


@pytest.mark.parametrize("pretokenized", [False, True])
def test_separators_inside_a_line_are_spaces(pretokenized):
    line = "a\rb\u2028c\x85d\te\x00f Stra\xadße\u200b " + unicodedata.normalize("NFD", "grün")
    assert words("de", pretokenized=pretokenized).split(line) == [*"abcdef", "Straße", "grün"]


def test_chinese_is_segmented_and_joined_again():
    chinese = words("zh")
    line = "我们明天去北京\uff0c看New York Times的报道。"
    assert chinese.split(line)[:5] == ["我们", "明天", "去", "北京", "\uff0c"]
    assert chinese.join(chinese.split(line)) == line
    assert chinese.split("\uff12\uff10\uff10\uff18") == ["2008"]
    assert words("zh", pretokenized="zh").split("我们明天 去") == ["我们明天", "去"]


def assert_merges_are_subword_nmts(lines, most):
    codes = io.StringIO()
    learn_bpe(lines, codes, most)
    expected = codes.getvalue().split("\n")[1:-1]
    counts = collections.Counter(" ".join(lines).split())
    ours = merges.merges(f"{word} {count}" for word, count in counts.items())
    assert [" ".join(pair) for _, pair in zip(range(most), ours, strict=False)] == expected
    return len(expected)


@pytest.mark.parametrize("seed", range(6))
def test_merges_on_a_small_alphabet_to_exhaustion(seed, monkeypatch):
    """Few letters make ties and overlapping pairs, such as those of "aaa"."""
    monkeypatch.setattr(merges, "_SLICE", 37)
    rng = random.Random(seed)
    lines = ["".join(rng.choices("aab\\ü  ", k=60)) for _ in range(40)]
    assert 30 < assert_merges_are_subword_nmts(lines, 1000) < 1000


@pytest.mark.slow
def test_merges_on_real_text(multi30k):
    lines = [" ".join(line.split()) for line in read_lines(multi30k / "val.de.gz")]
    assert assert_merges_are_subword_nmts(lines, 1500) == 1500


@pytest.mark.parametrize("vocab", ["joint", "separate"])
@pytest.mark.slow
def test_files_are_those_of_the_usual_tools(small, vocab, monkeypatch):
    from fairseq import options
    from fairseq_cli import preprocess

    monkeypatch.setattr(cleaning, "CHUNK_PAIRS", 7)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 500)
    small.write_pairs("news", [*small.pairs["news"], ("", "Qualm."), ("A riverhouse?", "")])
    prepared = small(vocab=vocab, workers=2)

    theirs = small.folder / "theirs"
    text = {
        (name, lang): [
            " ".join(line)
            for line in by_sacremoses(read_lines(small.folder / f"{name}.{lang}"), lang)
        ]
        for name in small.pairs
        for lang in ("en", "de")
    }
    for lang in ("en", "de"):
        codes = io.StringIO()
        both = text["train", "en"] + text["train", "de"]
        learn_bpe(both if vocab == "joint" else text["train", lang], codes, 40)
        known = set((prepared.data_bin / f"dict.{lang}.txt").read_text("utf-8").split()[::2])
        for name in small.pairs:
            bpe = BPE(codes, vocab=None if name == "train" else known)
            small.write(f"theirs/{name}.{lang}", map(bpe.segment, text[name, lang]))
    flags = ["-s", "en", "-t", "de", f"--destdir={theirs}", f"--trainpref={theirs}/train"]
    flags += [f"--validpref={theirs}/dev", f"--testpref={theirs}/news"]
    flags += ["--joined-dictionary"] * (vocab == "joint")
    preprocess.main(options.get_preprocessing_parser().parse_args(flags))

    ours = sorted(prepared.data_bin.iterdir())
    assert len(ours) == 2 + 4 * 4
    for path in ours:
        assert path.read_bytes() == (theirs / path.name.replace("news.", "test.")).read_bytes()


@pytest.mark.slow
def test_large_dictionary_and_special_symbols(tmp_path):
    from fairseq.data import Dictionary
    from fairseq.data.indexed_dataset import MMapIndexedDataset

    counts = {"</s>": 5, "madeupword0000": 1, **{f"w{n}": n + 1 for n in range(70_000)}}
    binary.write_dictionary(tmp_path / "dict.txt", counts)
    ours, theirs = binary.Dictionary(tmp_path / "dict.txt"), Dictionary.load(f"{tmp_path}/dict.txt")
    ours.write(tmp_path / "data", [ours.encode(["w1 w69999", "<pad> </s>"])])
    rows = MMapIndexedDataset(f"{tmp_path}/data")
    assert rows[0].tolist() == [theirs.index("w1"), theirs.index("w69999"), theirs.eos()]
    assert rows[0][0] > 65_535
    assert rows[1].tolist() == [theirs.unk(), theirs.unk(), theirs.eos()]
    assert ours.size == len(theirs)
