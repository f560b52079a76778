import json

import numpy as np
import pytest
import sacrebleu
from scipy import stats

from fairseq_caps.cli import main
from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import compare, sentence_scores


def numbers(seed, shift=0.0, size=400):
    hard = np.random.default_rng(0).normal(0.8, 0.1, size)
    return (hard + np.random.default_rng(seed).normal(shift, 0.05, size)).round(6).tolist()


def run(capsys, *words):
    main(["compare", "--scores", *words])
    return capsys.readouterr().out


def test_the_plain_fields_are_the_scores_and_agree_with_the_paired_t_test(write, capsys):
    a, b = numbers(1), numbers(2, 0.005)
    found = json.loads(run(capsys, write("a", a), write("b", b), "--format", "json"))
    row, expected = found["systems"][1], stats.ttest_rel(b, a)
    assert (row["score"], row["delta"]) == pytest.approx((np.mean(b), np.mean(b) - np.mean(a)))
    assert row["p"] == row["score_p"] == pytest.approx(expected.pvalue, abs=0.015)
    assert row["ci"] == pytest.approx(tuple(expected.confidence_interval()), abs=3e-4)
    assert (row["bleu"], found["metric"], found["lower_is_better"]) == (None, "score", False)


@pytest.mark.parametrize("options", [{}, {"paired_seeds": True}, {"test": "randomization"}])
def test_the_tests_do_not_depend_on_the_scale_or_the_direction(options):
    def result(scale, **more):
        given = {
            name: [
                [scale * one for one in numbers(seed + shift, shift / 3000)] for seed in (1, 2, 3)
            ]
            for name, shift in (("a", 0), ("b", 10))
        }
        return compare(given, scores=True, resamples=500, **options, **more)["b"]

    plain, scaled = result(1), result(-1000, lower_is_better=True)
    assert (scaled.p, scaled.delta) == pytest.approx((plain.p, -1000 * plain.delta))
    assert plain.seed_variance == ("test" not in options)
    assert scaled.detectable == pytest.approx(1000 * plain.detectable)


def test_a_copy_gives_one_and_every_format_has_the_score(write, capsys):
    files = [write(name, numbers(1)) for name in "ab"]
    source = write("source", ["a " * (n % 25) for n in range(400)])
    for form in ("table", "markdown", "latex", "csv"):
        printed = run(capsys, *files, "--source", source, "--lower-is-better", "--format", form)
        assert "better:lower" in printed
        assert "bleu" not in printed.lower()
    assert compare(files, scores=True)["b"].p == 1


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffCOMET\r\n0.5\r\n-1.25\r\n3\r\n\r\n",
        "My run\n\nwmt22-comet-da\n 5e-1\n\u22121.25\t\n+3.",
        '"0,5"\n"-1,25"\n3\n',
        "score;\n0,5;\n-1,25;\n3;\n;\n",
    ],
)
def test_files_as_they_are_saved(tmp_path, text):
    (tmp_path / "saved").write_bytes(text.encode())
    assert sentence_scores.read(tmp_path / "saved") == [0.5, -1.25, 3]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["1", "", "2"], "line 2: a score is missing"),
        (["", "1", "2", "3"], "line 1: a score is missing"),
        (["nan", "1", "2"], "line 1: 'nan' is not one number"),
        (["1", "2", "1e999"], "line 3: 1e999 is too large"),
        (["hyp.de\tSegment 0\tscore: 0.81", "1", "2", "3"], "line 1: .* is not one number"),
        (["1,000", "2,500", "3"], "in thousands"),
        (["0,71", "1,65", "2,80"], "a row's number"),
        (["1", "2", "3", "2"], "has 4 scores but a has 3 sentences; if the last is the system's"),
        ([], "holds no scores"),
    ],
)
def test_what_is_ambiguous_is_refused(write, lines, message):
    with pytest.raises(UsageError, match=message):
        compare([write("a", [1, 2, 3]), write("b", lines)], scores=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--scores --ref a", "takes no --ref"),
        ("--scores --lowercase", "or protocol"),
        ("--ref a --lower-is-better", "goes with --scores"),
        ("", "give a reference with --ref"),
    ],
)
def test_flags_that_do_not_go_together(write, words, message):
    with pytest.raises(SystemExit, match=message):
        main(["compare", write("a", [1]), *words.split()])


def test_ter_is_sacrebleus_and_is_computed_on_request(corpus):
    references, systems = (
        [corpus.ref, corpus.system(5), corpus.system(6)],
        {"a": [corpus.system(0)]},
    )
    found, theirs = compare(systems, references, metric="ter"), sacrebleu.TER()
    assert found["a"].ter == pytest.approx(theirs.corpus_score(corpus.system(0), references).score)
    assert found.ter_signature == str(theirs.get_signature())
    assert "TER: lower is better" in str(found)
    assert not hasattr(compare(systems, references)["a"], "ter")
    chinese = compare({"a": [["我们明天去上海"]]}, [["我们明天去北京"]], metric="ter")
    assert chinese["a"].ter == pytest.approx(100 * 2 / 7)


def test_word_accuracy_by_training_frequency(write):
    train = write("train", ["The cat, the dog.", "A cat saw the cat."])
    output = {"a": [["cat cat cat fox."], ["the cat bird."]]}
    found = compare(output, [["the cat cat bird."]], train=train)
    by_count = {one.label: (one.words, one.f_measure["a"]) for one in found.by_frequency}
    # 0: bird, fox. 2: the, and the full stop. 3: cat.
    assert by_count == {
        "0": (1, 50),
        "2": (2, pytest.approx((200 / 3 + 100) / 2)),
        "3": (2, pytest.approx((80 + 200 / 3) / 2)),
    }
    assert "Word accuracy by frequency" in str(found)
    with pytest.warns(UserWarning, match="give --train its target side"):
        compare(output, [["the cat cat bird."]], train=["Die Katze"])
