import gzip

import pytest

from fairseq_caps.cli import main
from fairseq_caps.corpora import prepare
from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import MAX_LINE_BYTES


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("train.de", lambda data: data + b"x\n", r"train.en has 60 lines but .*train.de has 61"),
        ("news.de", lambda data: data + b"x\n", r"news.en has 7 lines but .*news.de has 8"),
        ("train.en", lambda data: b"a\nb\n\xff" + data, r"train.en, line 3: 0xff .*--encoding"),
        ("dev.en", lambda data: b"\xe9" + data, r"dev.en, line 1: .*--encoding"),
        ("train.en", lambda data: b"", r"train.en is empty"),
        ("train.en", lambda data: b"\n" * 60, r"no pair is left .*60 with an empty side"),
        ("train.en", lambda data: gzip.compress(data)[:-20], r"train.en: .* truncated"),
        (
            "train.de",
            lambda data: b"a\n" + b"b" * MAX_LINE_BYTES + data,
            r"train.de, line 2: longer than the limit of 1,000,000 bytes",
        ),
    ],
)
def test_bad_file_is_one_line_and_can_be_mended(small, name, change, message):
    path = small.folder / name
    sound = path.read_bytes()
    path.write_bytes(change(sound))
    with pytest.raises(SystemExit, match=message) as stop:
        main(small.argv())
    assert stop.value.code.startswith("error: ")
    assert "\n" not in stop.value.code
    assert not (small.out / "data-bin").exists()
    path.write_bytes(sound)
    assert small().manifest["train"]["kept"] == 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab_size": "8000"}, "--vocab-size '8000': expected a whole number"),
        ({"vocab_size": True}, "--vocab-size True"),
        ({"workers": 0}, "--workers 0"),
        ({"vocab_sise": 5}, "no option vocab_sise; did you mean vocab_size"),
        ({"subword": "wordpiece"}, "expected unigram or bpe"),
        ({"lowercase": "no"}, "expected true or false"),
        ({"max_ratio": float("nan")}, "--max-ratio nan"),
        ({"max_ratio": 0.5}, "--max-ratio 0.5"),
        ({"source_lang": "en.gz"}, "such as en, kor, pt-BR"),
        ({"subword": "unigram"}, "--subword unigram needs --raw"),
        ({"subword": "own"}, "--subword-model"),
        ({"rules": 1}, "no option rules"),
        ({"raw": True, "pretokenized_train": True}, "give one or the other"),
        ({"subword_model": "nowhere", "vocab_size": None}, "--subword-model nowhere is not a file"),
        ({"subword_model": __file__, "vocab_size": None}, "is not a sentencepiece model"),
        ({"subword_model": __file__}, "--vocab-size 40: it cannot go with --subword-model"),
        ({"source_lang": "de"}, "they must differ"),
        ({"train": None, "valid": None}, "needs --train, --valid"),
        ({"train": 3}, "--train 3"),
        ({"train": "nowhere"}, "nowhere.en does not exist"),
        ({"valid": "a,b"}, "one validation set"),
        ({"test": ["a/x", "b/x"]}, "the name x is taken"),
        ({"test": "train1"}, "the name train1 is taken"),
        ({"test": "valid2"}, "the name valid2 is taken"),
        ({"test": "a,test"}, "the name test is taken"),
        ({"pretokenized": ["fr"]}, "expected en, de or both"),
        ({"columns": "1,1"}, "--columns"),
        ({"encoding": "de=klingon"}, "unknown encoding"),
        ({"encoding": "cp1252"}, "say which file or language"),
    ],
)
def test_bad_option_makes_no_folder(small, options, message):
    with pytest.raises(ValueError, match=message):
        small(**options)
    assert not small.out.exists()


def test_option_of_another_corpus(tmp_path):
    with pytest.raises(UsageError, match="multi30k has no option source_lang"):
        prepare("multi30k", tmp_path, source_lang="de")
    with pytest.raises(UsageError, match="unknown corpus 'wmt17'"):
        prepare("wmt17", tmp_path)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a\tb", "a\tstray\tb"], "line 2: 3 tab-separated columns, where most lines have 2"),
        (["a\tb", "a"], "line 2: 1 tab-separated column,"),
        (["a sentence"], "line 1: 1 tab-separated column, too few"),
        ([], "is empty"),
    ],
)
@pytest.mark.parametrize("role", ["train", "test"])
def test_bad_tab_separated_file(small, role, lines, message):
    with pytest.raises(UsageError, match=f"bad.tsv,? {message}"):
        small(**{role: small.write("bad.tsv", lines)})


def test_gap_in_the_references(small):
    for name in ("gap.en", "gap.de0", "gap.de2"):
        small.write(name, ["x"])
    with pytest.raises(UsageError, match="but no reference 1"):
        small(test=small.folder / "gap")


@pytest.mark.parametrize("subword", ["bpe", "sentencepiece"])
def test_vocabulary_too_large_is_cut(small, subword, capsys):
    (size,) = small(subword=subword, vocab_size=50_000).manifest["subwords"].values()
    assert 30 < size < 400
    err = capsys.readouterr().err
    assert "warning: --vocab-size 50000 is more than the en and de text can give" in err
    assert f"cut to {size} " in err


def test_corpus_with_nothing_to_merge(small):
    small.write_pairs("train", [("a b", "c d")])
    prepared = small()
    assert prepared.manifest["subwords"] == {"bpe.codes": 0}
    assert prepared.encode("ab") == "a@@ b"
    assert small("pieces", subword="sentencepiece").encode("ab") == "\u2581a b"


def test_too_few_pieces(small):
    with pytest.raises(UsageError, match=r"--vocab-size 5: too small; .* take \d\d"):
        small(subword="sentencepiece", vocab_size=5)


def test_warnings_of_heavy_cleaning_and_of_a_segment_that_fairseq_would_refuse(small, capsys):
    small.write_pairs("dev", [("the", "das"), ("the " * 1024, "das")])
    small(max_words=7)
    err = capsys.readouterr().err
    assert "warning: cleaning dropped" in err
    assert "warning: dev, segment 2 (en)" in err


def chinese(small, data, **options):
    for name in small.pairs:
        small.write(f"{name}.en", ["one", "two", "three"])
        (small.folder / f"{name}.zh").write_bytes(data)
    return small(source_lang="zh", target_lang="en", test=None, **options)


@pytest.mark.parametrize("encoding", ["gb18030", "big5"])
def test_chinese_that_is_not_utf8_is_refused_until_its_encoding_is_named(small, encoding):
    text = "我們明天去北京。\n他們喜歡這本書。\n今天天氣很好。\n"
    with pytest.raises(UsageError, match=r"dev\.zh, line 1: .*--encoding \S*dev\.zh=NAME"):
        chinese(small, text.encode(encoding))
    prepared = chinese(small, text.encode(encoding), encoding=f"zh={encoding}")
    assert prepared.valid.source.read_bytes() == text.encode()
