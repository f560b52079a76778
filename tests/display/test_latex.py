import shutil
import subprocess

import pytest

from fairseq_caps.display import latex
from fairseq_caps.display.tables import Table

# ACL's page: two columns of 7.7 cm, in 11 pt Times.
PAGE = r"""\documentclass[11pt,a4paper,twocolumn]{article}\usepackage{times}
\setlength{\textwidth}{16cm}\setlength{\columnsep}{0.6cm}\begin{document}%s\end{document}"""
NIST = ["mt03", "mt04", "mt05", "mt06", "mt08", "Mean"]
WMT = [*(f"newstest{year}" for year in range(2014, 2019)), "Mean"]
GRID = "em_iterations-3_num-output-16_positions-Enc1+Dec6_lr-0.0005_x-1"


def scores(sets, name, label="tab:x", cell="↑41.51 ± 0.32"):
    rows = [[system, "65.2M", *[cell] * len(sets)] for system in ("stock", name)]
    return Table(f"{name}, p ≤ 0.05", ["System", "Params", *sets], rows, label=label)


def lines(table):
    return [line.strip() for line in latex.table(table).split("\n")]


def test_names_and_figures_are_escaped_and_notes_go_into_the_caption():
    rows = [["a_b|c-d", "-1,234.5 ± 2"], ["上海", "↓1.5%"]]
    found = lines(Table("Scores", ["system", "BLEU"], rows, ["5% level"], label="tab:x"))
    assert r"\begin{tabular}{lr}" in found
    assert r"a\_b\textbar{}c-d & $-$1,234.5 $\pm$ 2 \\" in found
    assert r"上海 & $^\downarrow$1.5\% \\" in found
    assert found[-3:] == [r"\caption{Scores. 5\% level.}", r"\label{tab:x}", r"\end{table}"]


def test_a_wide_table_spans_the_page_unless_it_is_for_a_paper():
    assert lines(scores(NIST, "em", label=""))[0] == r"\begin{table*}"
    assert lines(scores(NIST, "em"))[0] == r"\begin{table}"


@pytest.mark.parametrize(("sets", "panels"), [(NIST, 1), (WMT, 1), (NIST * 2, 2)])
def test_a_narrow_layout_loses_no_figure(sets, panels):
    source = latex.table(scores(sets, GRID, cell="41.51 ± 0.32"))
    assert source.count("41.51") == source.count("0.32") == 2 * len(sets)
    assert source.count(r"\begin{tabular*}") == source.count("stock") == panels


def test_only_long_words_get_places_to_break():
    long = "x" * 30 + "\n|y"
    expected = r"a\_b " + "x" * 20 + r"\allowbreak{}xxxxxxxxxx \textbar{}\allowbreak{}y"
    assert latex.text(f"a_b {long}") == expected


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_tables_fit_a_column_of_two(tmp_path):
    tables = [
        latex.table(scores(sets, name, label, cell)) + r"\clearpage"
        for sets in (NIST[:1], NIST[:2], NIST[:4], NIST, WMT, WMT * 2, ["w" * 40])
        for name in ("em", "gate-control", GRID, "m" * 64)
        for label in ("tab:x", "")
        for cell in ("41.51", "↑41.51 ± 0.32", "↓0.8512 ± 0.0012")
    ]
    (tmp_path / "page.tex").write_text(PAGE % "\n".join(tables), "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "page.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert rb"Overfull \hbox" not in log
