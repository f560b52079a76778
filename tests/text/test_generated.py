import pytest

from fairseq_caps.errors import UsageError
from fairseq_caps.text.generated import is_generated, parse_hypotheses

LOG = "2024-01-01 10:00:00 | INFO | fairseq_cli.generate | Translated 3 sentences"


def sentence(index, *texts):
    lines = [f"S-{index}\tsource", f"T-{index}\ttarget"]
    for text in texts:
        lines += [f"H-{index}\t-0.5\tpie@@ ces", f"D-{index}\t-5e-01\t{text}", f"P-{index}\t-0.1"]
    return lines


def test_order_is_by_number_and_the_best_comes_first():
    lines = [line for n in sorted(range(12), key=str) for line in sentence(n, f"a\t{n}", "worse")]
    assert is_generated([LOG, *lines])
    assert parse_hypotheses([LOG, *lines, LOG], "f") == [f"a\t{n}" for n in range(12)]


def test_empty_hypotheses_are_kept():
    assert parse_hypotheses(["D-1\t-inf\t", "D-0\t-1.5", "D-2\tnan\tx"], "f") == ["", "", "x"]


def test_prose_is_not_generated():
    assert not is_generated(["D-Day", "D-1 is a road", "H-1\tvisa"])


@pytest.mark.parametrize(
    ("lines", "expected", "message"),
    [
        (sentence(0, "a") + sentence(2, "c"), None, "no line D-1, and 2 of 3"),
        (sentence(0, "a") + sentence(1), None, "no line D-1"),
        (sentence(0, "a"), 5, "no line D-1, and 1 of 5"),
        (sentence(0, "a") + sentence(1, "b"), 1, "2 sentences where 1"),
        (sentence(0, "a") * 2, None, "line 9: sentence 0 .* second time"),
        (["H-0\t-1.0\ta"], None, "no D- lines"),
    ],
)
def test_faults(lines, expected, message):
    with pytest.raises(UsageError, match=message):
        parse_hypotheses(lines, "f", expected=expected)
