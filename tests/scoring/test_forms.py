"""Files in another form give the clean file's score or a refusal, and a bad system its score."""

import random
import unicodedata

import pytest
import sacrebleu

from fairseq_caps.corpora.toy import sentence_pairs
from fairseq_caps.scoring import compare
from fairseq_caps.text.lines import read_lines

GERMAN = [german for _, german in sentence_pairs(700, seed=5)]
random.Random(0).shuffle(GERMAN)
REFERENCE = GERMAN[:200]
SYSTEM = [line.replace("Hund", "Wolf").replace("sieht", "hört") for line in REFERENCE]


def scored(lines, references=(REFERENCE,), **options):
    return compare({"s": [lines]}, list(references), **options)


def usual(lines, references=(REFERENCE,)):
    return pytest.approx(sacrebleu.corpus_bleu(lines, references).score)


def test_references_joined_by_tabs(cases):
    folder = cases / "06-tabbed-references"
    with pytest.raises(ValueError, match=r"refs\.de has a tab on 40 of its 40 lines"):
        compare([folder / "hyp.de"], folder / "refs.de")
    apart = compare([folder / "hyp.de"], [folder / "ref0.de", folder / "ref1.de"])
    assert round(apart.systems[0].bleu, 2) == 88.25
    with pytest.raises(ValueError, match="2 tab-separated columns"):
        scored([f"-0.{n}\t{line}" for n, line in enumerate(SYSTEM)])


def test_the_case_of_lines_sorted_by_length(cases):
    with pytest.raises(ValueError, match=r"hyp\.de are out of order: its line 1 goes with line"):
        compare([cases / "07-generate-order/hyp.de"], cases / "07-generate-order/ref.de")


@pytest.mark.parametrize(
    "disorder",
    [
        lambda lines: sorted(lines),
        lambda lines: [lines[n] for n in sorted(range(len(lines)), key=str)],  # sort without -n
        lambda lines: lines[100:] + lines[:100],
        lambda lines: [*lines[:180], *lines[181:], "Ende."],
    ],
)
def test_lines_out_of_order(disorder):
    with pytest.raises(ValueError, match="the lines of s are out of order"):
        scored(disorder(SYSTEM))
    with pytest.raises(ValueError, match="the lines of reference #2 are out of order"):
        scored(SYSTEM, [REFERENCE, disorder(SYSTEM)])


def test_a_weak_system_sorted_by_length():
    weak = [" ".join(["und"] * len(line.split()) + ["x" * (len(line) % 7)]) for line in REFERENCE]
    assert scored(weak)["s"].bleu == usual(weak)
    with pytest.raises(ValueError, match="they are sorted by length"):
        scored(sorted(weak, key=len))


@pytest.mark.parametrize(
    "bad",
    [
        GERMAN[300:500],  # fluent, and blind to the source
        [REFERENCE[7]] * 200,
        [""] * 200,
        [*SYSTEM[:90], *[""] * 110],
        ["a\t" * (n % 9 + 1) + "b" for n in range(200)],
        ["die\tdie ."] * 200,
        [" ".join(random.Random(n).choices(GERMAN[n].split(), k=9)) for n in range(200)],
    ],
)
def test_a_system_that_is_merely_bad_gets_its_score(bad):
    assert scored(bad)["s"].bleu == usual(bad)


def test_no_wmt22_system_is_refused_and_each_is_when_sorted(shared_data):
    folder = shared_data / "wmt22_systems"
    reference = read_lines(next(folder.glob("*.ref.A.de")))[:600]
    for path in [*folder.glob("*.hyp.*"), *folder.glob("*.ref.B.de")]:
        lines = read_lines(path)[:600]
        assert scored(lines, [reference])["s"].bleu == usual(lines, [reference])
        with pytest.raises(ValueError, match="out of order"):
            scored(sorted(lines, key=len), [reference])


def test_byte_pieces_are_decoded(cases):
    folder = cases / "08-byte-pieces"
    result = compare([folder / "generate-test.txt"], folder / "ref.de")
    assert result.systems[0].bleu == pytest.approx(100)
    assert [notice.code for notice in result.warnings] == ["subwords"]


@pytest.mark.parametrize(
    "split",
    [
        lambda line: line.replace("er", "@@ er").replace(" @@ ", " "),
        lambda line: ("▁" + line.replace(" ", " ▁")).replace("ü", " <0xC3> <0xBC> "),
    ],
)
def test_subwords_are_joined(split):
    assert scored(list(map(split, SYSTEM)))["s"].bleu == usual(SYSTEM)


def test_moses_output_is_refused_but_not_a_stray_escape():
    with pytest.raises(ValueError, match="still tokenised by Moses"):
        scored([f"&quot; {line[:-1]} &quot; ." for line in SYSTEM])
    stray = [f"&quot;{line}" if n % 9 == 0 else line for n, line in enumerate(SYSTEM)]
    assert scored(stray)["s"].bleu == usual(stray)


def test_another_unicode_form_gives_the_clean_score():
    clean = scored(SYSTEM)
    system, reference = ([unicodedata.normalize("NFD", x) for x in y] for y in (SYSTEM, REFERENCE))
    for result in (scored(system), scored(SYSTEM, [reference])):
        assert result["s"] == clean["s"]
        assert result.signature == f"{clean.signature}|unicode:NFC"
    assert scored(system, [reference]).signature == clean.signature


def test_empty_lines_at_the_end_change_nothing():
    clean = scored(SYSTEM).to_dict()
    assert scored([*SYSTEM, "", " "]).to_dict() == clean
    assert scored([*SYSTEM, ""], [[*REFERENCE, "", ""]]).to_dict() == clean
    with pytest.raises(ValueError, match="has 199 lines but reference has 200"):
        scored(SYSTEM[:-1])


def test_the_training_text_keeps_its_own_encoding_and_its_overlap_is_told(write):
    reference, system = write("ref", REFERENCE, "cp1252"), write("hyp", SYSTEM, "cp1252")
    results = [
        compare(
            [system],
            reference,
            encoding=f"ref=cp1252,hyp=cp1252,train={codec}",
            train=write("train", GERMAN[150:], codec),
        )
        for codec in ("utf-8", "cp1252")
    ]
    assert results[0].by_frequency == results[1].by_frequency
    overlap = sum(line in GERMAN[150:] for line in REFERENCE)
    assert results[0].warnings[0].message.startswith(f"{overlap} of the 200 references occur in")


def test_one_file_is_not_two_seeds(write):
    with pytest.raises(ValueError, match="a file is given twice"):
        compare([f"s={write('hyp', SYSTEM)},./hyp"], write("ref", REFERENCE))
