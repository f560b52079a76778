"""`prepare --data-bin`, on folders made by sacremoses, subword-nmt and fairseq-preprocess."""

import io
import json
import random
import shutil
import struct
from collections import Counter
from pathlib import Path

import numpy
import pytest
import sentencepiece
from sacremoses import MosesPunctNormalizer, MosesTokenizer
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from fairseq_caps.cli import main
from fairseq_caps.corpora import Prepared, folder, prepare
from fairseq_caps.corpora.prepared import training_lines
from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import read_lines

pytestmark = pytest.mark.slow

WORDS = {
    "en": "the small green house well-known river bridge walks sees children's Berlin and 3,5",
    "de": "das kleine grüne Haus Nord-Süd Fluss Brücke geht sieht Kinder Berlin und 3,5",
}
FIXTURE = Path(__file__).parents[1] / "fixtures" / "prepared3"


def sentences(lang, count, seed):
    rng, lines = random.Random(seed), []
    for _ in range(count):
        first, quoted, last = (" ".join(rng.choices(WORDS[lang].split(), k=2)) for _ in range(3))
        lines.append(f"A {first}, „{quoted}“ [& more]. Then {last} today.")
    return lines


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


class Theirs:
    """A researcher's folder: raw text, subword models, and the data-bin that they gave."""

    def __init__(self, root):
        self.root, self.bin, self.out = root, root / "bin", root / "out"
        self.models, self.raw = [root / "model.en", root / "model.de"], {}
        for seed, (name, count) in enumerate({"train": 80, "valid": 12, "test": 12}.items()):
            for lang in WORDS:
                self.raw[name, lang] = sentences(lang, count, seed)
                (root / f"{name}.{lang}").write_text(text_of(self.raw[name, lang]))

    def make(self, *, joint=True, pieces=False, threshold=0, pair=("en", "de"), **form):
        from fairseq import options
        from fairseq_cli import preprocess

        text = {key: self.tokenized(lines, key[1], **form) for key, lines in self.raw.items()}
        for lang, model in zip(WORDS, self.models, strict=True):
            learned = [*text["train", "en"], *text["train", "de"]] if joint else text["train", lang]
            split = self.learn(learned, model, pieces=pieces)
            if threshold:
                counts = Counter(" ".join(map(split, text["train", lang])).split())
                frequent = {symbol for symbol in counts if counts[symbol] >= threshold}
                split = BPE(io.StringIO(model.read_text()), vocab=frequent).process_line
            for name in ("train", "valid", "test"):
                (self.root / f"tok.{name}.{lang}").write_text(text_of(text[name, lang]))
                (self.root / f"sub.{name}.{lang}").write_text(text_of(map(split, text[name, lang])))
        flags = ["-s", pair[0], "-t", pair[1], f"--destdir={self.bin}"]
        flags += [f"--{name}pref={self.root}/sub.{name}" for name in ("train", "valid", "test")]
        flags += ["--joined-dictionary"] * joint
        preprocess.main(options.get_preprocessing_parser().parse_args(flags))
        return self

    @staticmethod
    def tokenized(lines, lang, *, moses=True, escape=True, hyphens=False, before=str, after=str):
        if before == "normalize":
            before = MosesPunctNormalizer(lang).normalize
        lines, tokenize = list(map(before, lines)), MosesTokenizer(lang).tokenize
        if moses:
            lines = [tokenize(line, hyphens, return_str=True, escape=escape) for line in lines]
        return list(map(after, lines))

    @staticmethod
    def learn(lines, model, *, pieces=False, size=60):
        if not pieces:
            with open(model, "w") as codes:
                learn_bpe(io.StringIO(text_of(lines)), codes, size)
            return BPE(io.StringIO(model.read_text())).process_line
        with open(model, "wb") as file:
            options = {"vocab_size": size + 20, "model_type": "bpe", "minloglevel": 2}
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines), model_writer=file, **options
            )
        processor = sentencepiece.SentencePieceProcessor(model_file=str(model))
        return lambda line: " ".join(processor.encode(line, out_type=str))

    def remove(self, *splits):
        for split in splits:
            for path in self.bin.glob(f"{split}.*"):
                path.rename(self.root / path.name)

    def prepare(self, **changes):
        options = {"source_lang": "en", "target_lang": "de", "subword_model": self.models}
        options |= {"data_bin": self.bin, "valid": self.root / "valid", "test": self.root / "test"}
        return prepare("custom", self.out, **options | changes)

    def assert_same(self, data, *splits, pair="en-de"):
        for name in (f"{s}.{pair}.{lang}.bin" for s in splits for lang in WORDS):
            theirs = self.bin / name if (self.bin / name).exists() else self.root / name
            ours = data.data_bin / name.replace(pair, "en-de")
            assert ours.read_bytes() == theirs.read_bytes(), name


@pytest.fixture
def theirs(tmp_path):
    return Theirs(tmp_path)


FORMS = {
    "as fairseq's IWSLT example": {"after": str.lower},
    "as its WMT example": {"before": "normalize", "hyphens": True},
    "lower-cased first": {"before": str.lower},
    "unescaped and separate": {"escape": False, "joint": False},
    "restricted": {"threshold": 45},
    "BPE on raw text": {"moses": False},
    "pieces of raw text": {"moses": False, "pieces": True},
    "pieces of tokens": {"pieces": True, "joint": False, "hyphens": True},
}


@pytest.mark.parametrize("form", FORMS)
def test_sets_come_out_as_by_their_own_tools(theirs, form):
    theirs.make(**FORMS[form]).remove("valid", "test")  # so only the training split can tell
    before = folder.inventory(theirs.bin)
    data = theirs.prepare()
    theirs.assert_same(data, "train", "valid", "test")
    assert folder.inventory(theirs.bin) == before
    assert all(path.stat().st_nlink == 1 for path in theirs.bin.iterdir())
    assert data.joint == FORMS[form].get("joint", True)
    assert data.lowercase == (str.lower in FORMS[form].values())
    assert ("restricted" in data.summary()) == (form == "restricted")
    line = "A Nord-Süd Brücke [& more]."
    subwords = read_lines(theirs.root / "sub.train.de")
    assert list(training_lines(data, 1)) == subwords
    assert data._target.round_trip(line) == (line.lower() if data.lowercase else line)


@pytest.mark.parametrize("form", ["as its WMT example", "pieces of raw text"])
def test_new_training_text_with_their_dictionaries_alone(theirs, form):
    theirs.make(**FORMS[form]).remove("train", "valid", "test")
    with pytest.raises(UsageError, match=r"it has no train\.en-de\.en\.bin.*--train"):
        theirs.prepare()
    data = theirs.prepare(train=theirs.root / "train")
    theirs.assert_same(data, "train", "valid", "test")
    assert "only its dictionary says" in data.manifest["warnings"][0]
    tokenized = {"train": theirs.root / "tok.train", "pretokenized_train": True, "overwrite": True}
    if "raw" in form:
        with pytest.raises(UsageError, match="the data-bin's text is not tokenised"):
            theirs.prepare(**tokenized)
    else:
        theirs.assert_same(theirs.prepare(**tokenized), "train", "valid", "test")


def test_command_with_fastbpe_codes_reverse_names_int32_and_overwritten_symbols(theirs, capsys):
    theirs.make(pair=("de", "en"))
    merges = read_lines(theirs.models[0])[1:]
    theirs.models[0].write_text(text_of(f"{merge} 7" for merge in merges))
    for lang in WORDS:
        with open(theirs.bin / f"dict.{lang}.txt", "a") as file:
            file.write("</s> 0 #fairseq:overwrite\nmadeupword0000 0 #fairseq:overwrite\n")
        ids, index = (theirs.bin / f"train.de-en.{lang}.{suffix}" for suffix in ("bin", "idx"))
        numpy.fromfile(ids, "H").astype("i").tofile(ids)
        old = index.read_bytes()
        starts = numpy.frombuffer(old[-8 * 80 :], "q") * 2
        index.write_bytes(old[:17] + struct.pack("B", 4) + old[18 : -8 * 80] + starts.tobytes())
    (theirs.root / "test.en").write_text(
        text_of([*theirs.raw["test", "en"][1:], theirs.raw["train", "en"][0]])
    )
    flags = f"--data-bin {theirs.bin} --subword-model {theirs.models[0]} --out {theirs.out}"
    flags += (
        f" --source-lang en --target-lang de --valid {theirs.root}/valid --test {theirs.root}/test"
    )
    assert not main(["prepare", "custom", *flags.split()])
    printed, data = capsys.readouterr(), Prepared(theirs.out)
    assert "valid.de: 12 of 12 lines are as in the data-bin" in printed.err
    assert "de: tokenised as de, escaped\n" in printed.out
    theirs.assert_same(data, "train", "valid", pair="de-en")
    assert data.manifest["sets"][1]["in_training"] == 1
    assert data.manifest["dictionary"]["en"] == 4 + len(read_lines(theirs.bin / "dict.en.txt"))


def test_repeating_the_command_keeps_the_folder_until_their_files_change(theirs):
    first = theirs.make(after=str.lower).prepare().fingerprint
    (theirs.out / "data-bin/train.en-de.de.bin").unlink()
    assert theirs.prepare(lowercase=True, moses=True).fingerprint == first
    with pytest.raises(UsageError, match="with --lowercase true, not false"):
        theirs.prepare(lowercase=False)
    with open(theirs.bin / "dict.de.txt", "a") as file:
        file.write("new 1\n")
    with pytest.raises(UsageError, match=r"before .*dict\.de\.txt changed"):
        theirs.prepare()


def test_tokenised_sets_must_be_in_their_form(theirs):
    theirs.make(hyphens=True)
    sets = {name: f"{name}={theirs.root}/tok.{name}" for name in ("valid", "test")}
    with pytest.raises(UsageError, match="give --pretokenized en"):
        theirs.prepare(**sets)
    data = theirs.prepare(**sets, pretokenized=True)
    theirs.assert_same(data, "valid", "test")
    assert data.manifest["sets"][1]["ceiling"] == 100
    path = theirs.root / "tok.test.de"
    path.write_text(path.read_text().replace(" @-@ ", "-"))
    with pytest.raises(UsageError, match="de side of test has hyphens within words"):
        theirs.prepare(**sets, pretokenized=True, overwrite=True)


def other_model(**options):
    def change(theirs):
        theirs.learn(read_lines(theirs.root / "tok.train.en"), theirs.models[0], **options)
        shutil.copyfile(*theirs.models)

    return change


def edited(name, change):
    return lambda theirs: (path := theirs.bin / name).write_bytes(change(path.read_bytes()))


def by_lines(change):
    return lambda text: b"".join(change(text.splitlines(keepends=True)))


def second_part(theirs):
    for path in theirs.bin.glob("train.*"):
        shutil.copyfile(path, path.with_name(path.name.replace("train", "train1")))


def test_files_that_do_not_fit_are_refused_with_the_cause(theirs):
    faults = {
        r"splits \d+% of the data-bin's en lines in another way": other_model(size=30),
        "this is a sentencepiece model, but .* has no pieces": other_model(pieces=True),
        "neither a sentencepiece": lambda t: shutil.copyfile(t.bin / "dict.en.txt", t.models[0]),
        r"not binarised with dict\.de\.txt": edited("dict.de.txt", by_lines(sorted)),
        "with a larger dictionary": edited("dict.de.txt", by_lines(lambda lines: lines[:20])),
        r"has \S+ already": edited("dict.de.txt", by_lines(lambda lines: lines * 2)),
        "line 1: expected a symbol": edited("dict.de.txt", lambda text: b"word\n" + text),
        r"de\.bin is damaged": edited("train.en-de.de.bin", lambda ids: ids[:-2]),
        r"de\.idx is damaged": edited("train.en-de.de.idx", lambda index: index[:99]),
        "--dataset-impl mmap": edited("train.en-de.de.idx", lambda index: b"TNTIDX" + index[6:]),
        "continues the training split": second_part,
        r"it has no dict\.de\.txt, only dict\.en": lambda t: (t.bin / "dict.de.txt").unlink(),
    }
    theirs.make()
    kept = {path: path.read_bytes() for path in (*theirs.bin.iterdir(), *theirs.models)}
    for message, spoil in faults.items():
        spoil(theirs)
        with pytest.raises(UsageError, match=message):
            theirs.prepare()
        assert not theirs.out.exists()
        for path in theirs.bin.iterdir():
            path.unlink()
        for path, content in kept.items():
            path.write_bytes(content)
    options = {
        "--raw does not fit": {"raw": True},
        "--lowercase does not fit": {"lowercase": True},
        "--vocab-size 9: --data-bin has its own": {"vocab_size": 9},
        "--max-words 9: without --train": {"max_words": 9},
        "needs --subword-model": {"subword_model": None},
    }
    for message, given in options.items():
        with pytest.raises(UsageError, match=message):
            theirs.prepare(**given)
    theirs.remove("train", "valid")
    other_model(size=30)(theirs)
    with pytest.raises(UsageError, match=r"it cannot make \d+ subwords of"):
        theirs.prepare(train=theirs.root / "train")


@pytest.mark.parametrize("has_valid", [True, False])
@pytest.mark.parametrize(
    ("after", "message"),
    [
        (lambda line: line[0].lower() + line[1:], "seems truecased"),
        (lambda line: line.replace("3,5", "3,5%"), "tokenised in a way that prepare cannot repeat"),
    ],
)
def test_other_tools_are_refused(theirs, after, message, has_valid):
    theirs.make(after=after).remove(*["valid"] * (not has_valid))
    with pytest.raises(UsageError, match=f"{message}.*--pretokenized en"):
        theirs.prepare()


def test_version_3_opens():
    expected, data = json.loads((FIXTURE / "expected.json").read_bytes()), Prepared(FIXTURE)
    assert data.fingerprint == expected["fingerprint"]
    assert list(map(data.encode, read_lines(data.valid.source))) == expected["encoded"]
    assert list(map(data.decode, expected["encoded"])) == expected["decoded"]
