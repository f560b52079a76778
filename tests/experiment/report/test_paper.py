"""The table for a paper, and what the report says of length and of an untrained baseline."""

import dataclasses
import json
import re
import shutil

import pytest
import scipy.stats

from fairseq_caps import scoring
from fairseq_caps.experiment.report import paper, plots
from fairseq_caps.experiment.report.gathering import gather
from fairseq_caps.experiment.store.run import Run

pytestmark = pytest.mark.slow


def paper_table(run):
    """The rows of report.md's first table, and its notes."""
    section = (run.out / "report.md").read_text("utf-8").split("\n## ")[1]
    rows = [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("| ")]
    return [rows[0], *rows[2:]], section.rpartition("|\n")[2]


def test_the_table_for_a_paper_comes_first_and_marks_what_the_verdict_says(staged):
    losses = {"stock": 0.3, "em": {"dev": 0.3, "news": 0.05, "talks": 0.6}, "dynamic": 0.3}
    run = staged(losses, sizes={"em": 2_536_048}, score={"endpoint": ["news"]})
    report = run.report()
    news, talks = (
        ["{bleu:.2f} ± {bleu_sd:.2f}".format(**row) for row in one["systems"]]
        for one in report["comparisons"][1:3]
    )
    rows, notes = paper_table(run)
    assert rows == [
        ["System", "Params", "news", "talks"],
        ["stock", "100k", news[0], talks[0]],
        ["em", "2.64M", f"↑{news[1]}", f"↓{talks[1]}"],
        ["dynamic", "100k", news[2], talks[2]],
    ]
    for said in ("3 seeds", "paired seed by seed", "the 2 comparisons outside", "tok:13a"):
        assert said in notes
    first = (run.out / "report.tex").read_text("utf-8").partition(r"\end{table")[0]
    assert r"\label{tab:tiny}" in first
    assert rf"$^\uparrow${news[1][:5]}" in first
    assert f"<td>↑{news[1]}</td>" in (run.out / "report.html").read_text("utf-8")


def test_marks_outside_the_endpoint_are_corrected_for_the_number_of_cells(staged):
    run = staged({"stock": 0.3, "em": 0.3}, score={"endpoint": ["news", "talks"]})
    results = gather(Run.open(run.out))

    def marked(*p_values):
        """Give em these p-values on the mean, news and talks; the mean's column is the last."""
        for comparison, p in zip(results.comparisons, p_values, strict=True):
            by_metric = comparison.scores["em"].by_metric
            by_metric["bleu"] = dataclasses.replace(by_metric["bleu"], p=p)
        table = paper.table(results)
        cells = zip(table.header, table.rows[1], strict=True)
        return [heading for heading, cell in cells if cell[0] in "↑↓"]

    assert marked(0.04, 0.04, 0.5) == ["Mean"]
    assert marked(0.06, 0.02, 0.5) == ["news"]


def test_no_heading_or_caption_claims_a_gain_under_a_null_verdict(staged):
    run = staged({"stock": 0.2, "em": 0.2})
    assert run.report()["verdict"].startswith("No detectable difference")
    page = re.sub("<dl>.*?</dl>", "", (run.out / "report.html").read_text("utf-8"), flags=re.S)
    assert not re.findall(r"\b(?:helps?|gains?|improve\w*|better|wins?)\b|↑", page)
    assert "No score differs significantly from stock's" in paper_table(run)[1]


def test_the_plot_by_length_has_the_intervals_and_no_small_bucket(staged):
    results = gather(Run.open(staged({"stock": 0.3, "em": 0.2}, seeds=[1]).out))
    assert plots._length(results) is None  # of 75 sentences, two buckets cannot have 50 each
    endpoint, lines = results.comparisons[0], ["a b c d e"] * 150
    source = ["w"] * 60 + ["w " * 15] * 30 + ["w " * 25] * 60
    systems = {"stock": [["a b c d x", "a b c d e"] * 75], "em": [lines]}
    endpoint.scores = scoring.compare(systems, [lines], source=source, resamples=100)
    scores, differences = plots._length(results).axes
    assert [label.get_text() for label in scores.get_xticklabels()] == ["0-10\n(60)", "21-30\n(60)"]
    drawn = [tuple(segment[:, 1]) for segment in differences.collections[0].get_segments()]
    assert drawn == [bucket.ci["em"] for bucket in endpoint.scores.by_length[::2]]


def test_a_gain_that_comes_with_another_length_is_flagged(staged):
    run = staged({"stock": 0.0, "em": 0.0}, seeds=[1])
    output = run.training("stock") / "translations/news.txt"
    output.write_text(re.sub(r"(?m)^\S+ ", "", output.read_text("utf-8")), "utf-8")
    report = run.report()
    stock, em = (row["hyp_length"] for row in report["comparisons"][0]["systems"])
    assert f"em are {em / stock - 1:.1%} longer than stock's, which may" in report["verdict"]
    (warning,) = (line for line in report["warnings"] if "differ in length" in line)
    assert warning.startswith(f"On news, the translations of em ({em / stock - 1:+.1%}) differ")
    assert "The translations of em differ in length" in paper_table(run)[1]


@pytest.mark.parametrize("paired", [True, False])
def test_an_untrained_baseline_is_the_same_under_every_seed(staged, paired):
    run = staged({"stock": 0.3, "em": 0.25}, score={"endpoint": ["news"], "paired_seeds": paired})
    untrained = {"updates": 0, "averaged_updates": [], "train_curve": [], "valid_curve": []}
    untrained |= {"tokens_per_second": None, "valid_loss": None, "entropy_curves": {}}
    (run.training("stock") / "training.json").write_text(
        json.dumps(run.summary("stock") | untrained)
    )
    for seed in (2, 3):
        shutil.copytree(run.training("stock"), run.training("stock", seed), dirs_exist_ok=True)
    report = run.report()
    assert not re.findall("same text|from 0 to|Only 0", " ".join(report["warnings"]))
    assert "stock cannot vary with the seed" in paper_table(run)[1]
    stock, em = report["comparisons"][0]["systems"]
    assert em["seed_variance"]
    # The seeds alone would give the one-sample t-test; the sentences can only add to its p.
    assert scipy.stats.ttest_1samp(em["bleu_seeds"], stock["bleu"]).pvalue < em["p"] < 1
