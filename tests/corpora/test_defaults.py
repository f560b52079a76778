"""With no option, a perfect translation scores 100, and what would spoil a score is refused."""

import shutil
import unicodedata

import pytest

from fairseq_caps.cli import main
from fairseq_caps.corpora import Prepared, prepare
from fairseq_caps.corpora.options import resolve

YORUBA = [
    "Ọmọdé náà ń ka ìwé rẹ̀ ní ilé-ẹ̀kọ́ lọ́jọ́ Àìkú.",
    "Mo fẹ́ lọ sí ọjà láti ra ọ̀gẹ̀dẹ̀ àti ẹ̀wà.",
    "Bàbá mi sọ̀rọ̀ pẹ̀lú àwọn ọ̀rẹ́ rẹ̀ lánàá.",
]


def unnamed(small, **changes):
    """The options of a command that names neither --raw nor --moses."""
    options = small.options(**{"vocab_size": 330, **changes})
    del options["moses"]
    return options


def test_raw_text_is_the_default_but_where_a_protocol_needs_moses():
    own = {"source_lang": "en", "target_lang": "de", "train": "t", "valid": "v"}
    jobs = [resolve("custom", **own), resolve("multi30k"), resolve("wmt14-en-de", moses=False)]
    assert [job.settings.raw for job in jobs] == [True] * 3
    jobs = [resolve("wmt14-en-de"), resolve("nist-zh-en"), resolve("multi30k", moses=True)]
    jobs += [resolve("custom", **own, raw=False), resolve("custom", **own, pretokenized_train=True)]
    assert [job.settings.raw for job in jobs] == [False] * 5


def test_german_quotation_marks_come_back_with_no_flag(cases, tmp_path):
    text = cases / "03-punctuation/de"
    data = prepare("custom", tmp_path, source_lang="en", target_lang="de", train=text, valid=text)
    assert data.manifest["sets"][0]["ceiling"] == 100


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_same_command_keeps_a_folder_that_moses_made(small, overwrite):
    options = unnamed(small, vocab_size=40)
    before = prepare("custom", small.out, **options, moses=True).fingerprint
    (small.out / "data-bin/valid.en-de.en.idx").unlink()
    assert prepare("custom", small.out, **options, overwrite=overwrite).fingerprint == before
    with pytest.raises(ValueError, match="with --vocab-size 40, not 330"):
        prepare("custom", small.out, **unnamed(small))
    with pytest.raises(ValueError, match="with --moses, not --raw"):
        prepare("custom", small.out, **unnamed(small), raw=True)


@pytest.mark.parametrize(("form", "options"), [("NFD", {}), ("NFC", {"pretokenized_train": "yo"})])
def test_moses_is_refused_where_it_would_change_the_words(small, form, options):
    small.write("text.en", ["One child reads.", "I want to go.", "My father spoke."])
    small.write("text.yo", [unicodedata.normalize(form, line) for line in YORUBA])
    text = small.folder / "text"
    given = {"source_lang": "en", "target_lang": "yo", "train": text, "valid": text}
    with pytest.raises(ValueError, match=r"Moses would change \d+% of the words in the yo side"):
        prepare("custom", small.out, **given, **options, moses=True)
    assert prepare("custom", small.out, **given).manifest["sets"][0]["ceiling"] == 100


def test_tokenised_text_needs_no_flag_if_all_of_it_is(small):
    def tokenise(name):
        small.write_pairs(
            name, [[side.replace(".", " .") for side in p] for p in small.pairs[name]]
        )

    tokenise("train")
    with pytest.raises(ValueError, match="but that of dev looks raw; give --pretokenized-train en"):
        prepare("custom", small.out, **unnamed(small))
    tokenise("dev")
    tokenise("news")
    assert prepare("custom", small.out, **unnamed(small)).manifest["sets"][1]["ceiling"] == 100
    with pytest.raises(ValueError, match="Moses would tokenise it again"):
        small("moses")


def test_a_test_set_that_is_the_validation_set_is_refused(small):
    small.write_pairs("news", small.pairs["dev"][::-1])
    with pytest.raises(ValueError, match="5 of the 5 source sentences of news are also in the val"):
        small()
    small.write_pairs("news", [*small.pairs["news"], small.pairs["dev"][0]])
    assert "news shares 1 source sentence(s)" in small().manifest["warnings"][-1]


def test_trailing_tabs_and_empty_lines_change_nothing(small):
    clean = prepare("custom", small.folder / "clean", **unnamed(small)).manifest
    for name, pairs in small.pairs.items():
        small.write(f"{name}.en", [*(f"{en}\t" for en, _ in pairs), "", ""])
        small.write(f"{name}.de", [*(de + "\t\t" * (len(de) % 2) for _, de in pairs), "", "\t", ""])
    padded = prepare("custom", small.out, **unnamed(small)).manifest
    for part in ("files", "train", "warnings"):
        assert padded[part] == clean[part]


def test_references_joined_by_tabs_are_refused(small):
    small.write("news.de", [f"{de}\t{de[::-1]}" for _, de in small.pairs["news"]])
    with pytest.raises(ValueError, match=r"news\.de has a tab on 7 of its 7 lines"):
        small()


@pytest.mark.parametrize(
    ("case", "train", "valid"),
    [("04-number-column", "mined.tsv", "dev.tsv"), ("05-trailing-tab", "pairs.tsv", "dev")],
)
def test_tables_of_the_cases(cases, tmp_path, capsys, case, train, valid):
    folder = shutil.copytree(cases / case, tmp_path / "in")
    langs = ["--source-lang=en", "--target-lang=de", f"--out={tmp_path / 'out'}"]
    main(["prepare", "custom", *langs, f"--train={folder / train}", f"--valid={folder / valid}"])
    data = Prepared(tmp_path / "out")
    assert data.manifest["train"]["kept"] == 40
    assert data.valid.source.read_text().startswith("The old pilot looks for a small boat")
    assert data.valid.references[0].read_text("utf-8").startswith("Der alte Pilot sucht")
    assert str(tmp_path) not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["dev.tmx", "dev.JSONL.gz", "dev.en-de.parquet", "dev.Xlsx"])
def test_a_set_is_named_without_the_suffix_of_its_form(name):
    assert (
        resolve("custom", source_lang="en", target_lang="de", train="t", valid=name).valid == "dev"
    )
