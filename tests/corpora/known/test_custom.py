"""The forms that a user's own corpus comes in."""

import gzip
import hashlib
import pickle

import pytest

from fairseq_caps.cli import main
from fairseq_caps.corpora.options import resolve
from fairseq_caps.text.lines import read_lines


def test_command_prints_the_manifests_counts(small, capsys):
    unfit = [("", "leer"), (" ", ""), ("a " * 251, "b " * 251), ("a", "b " * 10), ("x" * 1001, "y")]
    small.write_pairs("train", [*unfit, *small.pairs["train"], small.pairs["news"][0]])
    small.write_pairs("dev", [("the Q", "das"), *unfit[:4]])
    main(small.argv())
    out, err = capsys.readouterr()
    manifest = small().manifest

    dropped = {"empty": 2, "too_long": 1, "long_word": 1, "length_ratio": 1}
    assert manifest["train"]["dropped"] == dropped
    assert "66 read, 61 kept; dropped: 2 with an empty side, 1 over 250 words, 1 with a" in out
    assert [entry["segments"] for entry in manifest["sets"]] == [5, 7]
    assert "warning: 1 of the 7 source sentences of news also occur in the training data" in err
    assert "warning: dev: 2 of 5 segments have an empty source or no reference" in err
    rate = manifest["sets"][0]["unknown_rate"]["en"]
    assert 0 < rate < 1
    assert f"{rate:.2%}" in out
    digest = hashlib.sha256((small.folder / "train.de").read_bytes()).hexdigest()
    assert manifest["inputs"][1]["checksum"] == f"sha256:{digest}"
    assert set(manifest["tools"]) == {"fairseq-caps", "sacremoses", "subword-nmt"}
    # The pairs that are kept are still side by side.
    kept = [read_lines(small.out / "work" / "tokenized" / f"train.{x}") for x in ("en", "de")]
    assert [side[0].replace(" ", "") for side in kept] == [
        text.replace(" ", "") for text in small.pairs["train"][0]
    ]


def test_raw_sets_are_untouched(small):
    small.write_pairs(
        "news", [("", ""), ("  Two  Spaces\u2028\tand\ra tab ", "\u201eJa\u201c \xad")]
    )
    (news,) = small(lowercase=True).tests
    assert news.source.read_bytes() == (small.folder / "news.en").read_bytes()
    assert news.references[0].read_bytes() == (small.folder / "news.de").read_bytes()


SAVED = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "no final newline": lambda data: data[:-1],
    "gzip": gzip.compress,
    "blank lines at the end": lambda data: data + b"\n \n",
    "cp1252": lambda data: data.decode().encode("cp1252"),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(small, how):
    clean = small("clean")
    for name in ("train.de", "dev.en", "news.de"):  # dev.de stays UTF-8
        path = small.folder / name
        data = SAVED[how](path.read_bytes())
        path.unlink()
        path.with_name(name + ".gz" * (how == "gzip")).write_bytes(data)
    encoding = "de=cp1252,dev.de=utf-8,dev.en=cp1252" if how == "cp1252" else None
    assert small(encoding=encoding).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ([], "{0}\t{1}", {}),
        ([], "{0}\t{1}\tcredit", {}),
        ([], "7\t{1}\t{0}", {"columns": "3,2"}),
        (["id\tDE\ten"], "7\t{1}\t{0}", {}),
        (["source\ttarget", ""], "{0}\t{1}", {}),
        (['"en"\t"de"'], '"{0}"\t"{1}"', {}),
    ],
)
def test_tab_separated_files(small, header, row, options, capsys):
    clean = small("clean")
    paths = [
        small.write(f"tsv/{name}.en-de.tsv", [*header, *(row.format(*pair) for pair in pairs)])
        for name, pairs in small.pairs.items()
    ]
    prepared = small(train=paths[0], valid=paths[1], test=paths[2], **options)
    assert prepared.fingerprint == clean.fingerprint
    assert ("only the first two are read" in capsys.readouterr().err) == ("credit" in row)


@pytest.mark.parametrize(
    ("line", "cells"),
    [
        ('"Say ""no"""\t"Nein, nie"\tzwei', ['Say "no"', "Nein, nie", "zwei"]),
        ('Say "no"\t"Nein"\t"zwei', ['Say "no"', '"Nein"', '"zwei']),
        ('"No"\t"Nein"\tzwei', ['"No"', '"Nein"', "zwei"]),
    ],
)
def test_columns_as_references_and_a_spreadsheets_quotes(small, line, cells):
    (two,) = small(test=small.write("two.tsv", [line]), columns=[1, 2, 3]).tests
    assert [read_lines(path)[0] for path in (two.source, *two.references)] == cells


@pytest.mark.parametrize(
    "names",
    [
        [f"de{number}" for number in range(12)],
        ["de1", "de2"],
        ["de", "de1"],
        ["de.0", "de.1"],
        ["ref0", "ref1"],
        ["ref0.de", "ref1.de"],
    ],
)
def test_several_references(small, names):
    small.write("multi.en", ["one"])
    small.write("multi2.de", ["another set's"])
    for name in names:
        small.write(f"multi.{name}", [name])
    (multi,) = small(test=small.folder / "multi").tests
    assert [read_lines(path) for path in multi.references] == [[name] for name in names]


def test_languages_named_like_the_roles(small):
    for name in small.pairs:
        (small.folder / f"{name}.en").rename(small.folder / f"{name}.tgt")
        (small.folder / f"{name}.de").rename(small.folder / f"{name}.src")
    small.write("news.ref", ["not this"])
    (news,) = small(source_lang="tgt", target_lang="src").tests
    pairs = zip(*map(read_lines, (news.source, *news.references)), strict=True)
    assert list(pairs) == small.pairs["news"]


def test_several_training_files_and_test_sets(small):
    small.write_pairs("more,data", small.pairs["train"][:9])
    small.write_pairs("wmt.2020", small.pairs["news"][:2])
    here = small.folder
    prepared = small(
        train=[f"{here}/train", f"{here}/more,data"],
        test=f"{here}/wmt.2020,{here}/news,again={here}/news",
    )
    assert prepared.manifest["train"]["kept"] == 69
    assert (prepared.valid.name, prepared.valid.split) == ("dev", "valid")
    assert [(one.split, one.segments) for one in prepared.tests] == [
        ("wmt_2020", 2),
        ("news", 7),
        ("again", 7),
    ]
    first, test = (prepared.data_bin / f"{split}.en-de.en.bin" for split in ("wmt_2020", "test"))
    assert first.read_bytes() == test.read_bytes()


def test_mteval_set_in_other_languages_and_forms_too(small):
    for role in ("src", "ref"):
        for ending in ("en.sgm", "de.sgm", "fr.sgm", "en.xml", "de.xml"):
            doc = f'<doc docid="a"><seg id="1">{role} {ending}</seg></doc>'
            small.write(f"wmt-{role}.{ending}", [f"<{role}set>{doc}</{role}set>"])
    (wmt,) = small(test=small.folder / "wmt").tests
    texts = list(map(read_lines, (wmt.source, *wmt.references)))
    assert texts == [["src en.xml"], ["ref de.xml"]]


@pytest.mark.slow
def test_mteval_set_among_wmts_four_files(small, shared_data):
    wmt = shared_data / "wmt14_ende"
    (news,) = small(test=wmt / "test-full" / "newstest2014-deen").tests
    assert read_lines(news.references[0]) == read_lines(wmt / "plain" / "newstest2014.de")


@pytest.mark.parametrize("subword", ["bpe", "sentencepiece"])
@pytest.mark.parametrize("vocab", ["joint", "separate"])
def test_subwords_undo(small, subword, vocab):
    prepared = small(subword=subword, vocab=vocab)
    segmented = read_lines(small.out / "work" / "segmented" / "train.de")
    assert sum(len(line.split()) for line in segmented) > 60 * 9  # the words alone are 8 a line
    assert list(map(prepared.decode, segmented)) == [pair[1] for pair in small.pairs["train"]]
    segmented = read_lines(small.out / "work" / "segmented" / "train.en")
    assert [prepared.encode(pair[0]) for pair in small.pairs["train"]] == segmented
    assert pickle.loads(pickle.dumps(prepared)).encode(small.pairs["train"][0][0]) == segmented[0]
    assert prepared.encode(" ") == prepared.decode("") == ""
    english, german = ((prepared.data_bin / f"dict.{x}.txt").read_bytes() for x in ("en", "de"))
    assert (english == german) == prepared.joint == (vocab == "joint")


def test_pretokenized_text_stays_as_it_is(small, capsys):
    pairs = [(en.replace(".", " &apos;s ."), de) for en, de in small.pairs["train"]]
    small.write_pairs("train", pairs)
    for name in ("dev", "news"):
        small.write_pairs(name, [(en.replace(".", " ."), de) for en, de in small.pairs[name]])
    with pytest.raises(ValueError, match="give --pretokenized en"):
        small("without")
    main([*small.argv(), "--pretokenized", "en", "--lowercase"])
    assert "warning" not in capsys.readouterr().err
    tokenized = small.out / "work" / "tokenized"
    assert read_lines(tokenized / "train.en") == [en for en, _ in pairs]
    assert read_lines(tokenized / "train.de") == [de.lower().replace(".", " .") for _, de in pairs]


def test_options_resolve_with_no_data():
    job = resolve("nist-zh-en", data_dir="nowhere", pretokenized=["zh"])
    assert (job.valid, *job.tests) == ("mt02", "mt03", "mt04", "mt05", "mt06", "mt08")
    assert job.settings.langs == ("zh", "en")
    assert job.settings.lowercase
    assert not job.settings.joint
    job = resolve("custom", source_lang="a", target_lang="b", train="t", valid="x/v", test="n=x/y")
    assert (job.valid, job.tests) == ("v", ("n",))
