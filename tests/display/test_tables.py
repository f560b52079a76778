import pytest

from fairseq_caps.display import escaping
from fairseq_caps.display.tables import Table, markdown, terminal

TABLE = Table("Scores", ["system", "BLEU"], [["a_b|c", "1,234.5 ± 2"], ["上海", ""]], ["5% level"])


def test_the_terminal_aligns_by_the_width_on_screen():
    table = Table("Scores", ["system", "BLEU"], [["上海", "9.5"], ["e\u0301", "10.25"]], ["A note"])
    assert terminal(table).split("\n") == [
        "Scores",
        "",
        "system   BLEU",
        "------  -----",
        "上海      9.5",
        "e\u0301       10.25",
        "",
        "A note",
    ]


def test_a_bare_table_with_two_columns_of_text():
    table = Table("", ["a", "bb", "cc"], [["\x1b", "y", "1"]])
    assert terminal(table, left_aligned=2) == "a  bb  cc\n-  --  --\n\ufffd  y    1"


def test_markdown():
    assert markdown(TABLE).split("\n") == [
        "Scores",
        "",
        "| system | BLEU |",
        "| :--- | ---: |",
        r"| a\_b\|c | 1,234.5 ± 2 |",
        "| 上海 |  |",
        "",
        "- 5% level",
    ]


@pytest.mark.parametrize(
    ("escape", "text", "expected"),
    [
        (escaping.escape_markdown, "<b>*a*\n[x](y)\\", r"\<b\>\*a\* \[x\](y)\\"),
        (escaping.escape_latex, r"[a]\b{5%}--", r"{[}a{]}\textbackslash{}b\{5\%\}-{}-"),
        (escaping.escape_csv, "\t@SUM(A1)", "' @SUM(A1)"),
        (escaping.escape_csv, "a=b", "a=b"),
        (escaping.escape_terminal, "\x1b[2J\udcff", "\ufffd[2J\ufffd"),
    ],
)
def test_escaping(escape, text, expected):
    assert escape(text) == expected
