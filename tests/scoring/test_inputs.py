import gzip
from pathlib import Path

import pytest

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import compare, compare_scores, score


def sgml(kind, sysids, lines, reverse=False):
    """Documents of ten segments."""
    starts = sorted(range(0, len(lines), 10), reverse=reverse)
    text = [f"<{kind} setid=x>"]
    for sysid in sysids:
        for start in starts:
            segs = [f"<seg id={n}> {s} </seg>" for n, s in enumerate(lines[start : start + 10], 1)]
            text += [f"<DOC docid=d{start} sysid={sysid}>", *segs, "</DOC>"]
    return [*text, f"</{kind}>"]


def test_every_form_of_a_system_gives_the_same_score(corpus, write):
    lines = ["", "Der\rHund\u2028die\x85Katze", *corpus.system(0)[2:]]
    log = [f"{tag}-{n}\t-0.1\t{line}" for n, line in enumerate(lines) for tag in "HD"]
    Path("zipped").write_bytes(gzip.compress("\r\n".join(lines).encode("utf-8-sig")))
    files = [
        write("plain", lines),
        "zipped",
        write("wide", lines, "utf-16"),
        write("gb", lines, "gb18030"),
        write("log", ["INFO | loading", *reversed(log)]),
        write("sgml", sgml("tstset", "s", lines)),
    ]
    result = compare(files, write("ref", corpus.ref), encoding="gb=gb18030", resamples=100)
    expected = compare({"s": [lines]}, [corpus.ref])["s"]
    assert {(s.bleu, s.chrf) for s in result.systems} == {(expected.bleu, expected.chrf)}
    assert {s.p for s in result.systems[1:]} == {1}


def test_markup_is_aligned_by_key(corpus, write):
    lines, second = corpus.system(0), corpus.system(1, 0.1)
    expected = compare({"s": [lines]}, [corpus.ref, second])
    source = write("src", sgml("srcset", "s", corpus.ref))
    a, b = sgml("refset", "a", corpus.ref, reverse=True), sgml("refset", "b", second)
    refs = [write("a", a), write("b", b)]
    marked = write("hyp", sgml("tstset", "s", lines))
    for result in (
        compare({"s": marked}, refs),
        compare({"s": marked}, write("both", a[:-1] + b[1:])),
        compare({"s": [lines]}, refs, source=source),
        compare({"s": [lines]}, [refs[0], second], source=source),
    ):
        assert (result["s"], result.signature) == (expected["s"], expected.signature)
        assert not result.warnings
    with pytest.raises(UsageError, match="the lines of s are out of order"):
        score({"s": [lines]}, refs)
    assert compare_scores(score({"s": [[""] * len(lines)]}, refs)).warnings[0].code == "order"


def test_names(write):
    for name in ("a/hyp", "b/hyp", "lr=1/x", "c,d", "e"):
        write(name, ["a"])
    words = ["a/hyp", "b/hyp", "lr=1/x", "c,d", Path("e"), "e", "n=a/hyp,lr=1/x", "=k=1=c,d"]
    result = compare_scores(score(words, "e"), resamples=100)
    assert [(s.name, len(s.bleu_seeds)) for s in result.systems] == [
        *((name, 1) for name in ("a/hyp", "b/hyp", "x", "c,d", "e", "e (2)")),
        ("n", 2),
        ("=k=1", 1),
    ]
    assert [notice.code for notice in result.warnings] == ["same-seeds"]


def test_a_reference_that_a_glob_made_a_system_gets_a_warning(tmp_path):
    for name in ("ref0", "ref1", "hyp1"):
        (tmp_path / name).write_text("a b c d\n")
    with pytest.warns(UserWarning, match="ref1 is scored as a system") as caught:
        compare([str(tmp_path / "ref1"), str(tmp_path / "hyp1")], [tmp_path / "ref0"])
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("systems", "refs", "message"),
    [
        (["two"], "three", "two has 2 lines but three has 3"),
        (["n=three,two"], "three", "two has 2 lines but three has 3"),
        (["three"], ["three", "two"], "two has 2 lines but three has 3"),
        ({"n": [["a"] * 2737]}, [["a"] * 3003], "n has 2,737 .* 3,003.*wmt14/full"),
        (["latin"], "two", "latin, line 2: .*--encoding"),
        (["two"], "empty", "empty is empty"),
        (["two"], [], "no file"),
        ([], "two", "no system"),
        (["n=two,absent"], "two", "cannot read absent"),
        (["n=two,"], "two", "file name is missing"),
        (["two,two"], "two", "need a name"),
        (["n=two", "n=two"], "two", "two systems are named n"),
        ({"n": ["a sentence"]}, "two", r"\[lines\]"),
        ([["a", "b"]], "two", "need names"),
        ({"n": [[["a"], ["b"]]]}, "two", "line 1: a list"),
        (["gap"], "three", "no line D-1"),
        (["two"], "gap", "must be raw text"),
        (["several"], "two", r"holds 2 texts \(x, y\)"),
    ],
)
def test_faults(write, systems, refs, message):
    write("two", "ab")
    write("three", "abc")
    write("latin", "aü", "latin-1")
    write("empty", [])
    write("gap", ["D-0\t-1\ta", "D-2\t-1\tc"])
    write("several", sgml("tstset", "xy", "ab"))
    with pytest.raises(UsageError, match=message):
        compare(systems, refs)
