"""A new metric is one file: the example in the docs, put beside the others."""

import csv
import io
import json
import pickle
import re
import sys
from pathlib import Path

import pytest

from fairseq_caps.cli import main
from fairseq_caps.scoring import compare, metrics, score

DOCS = (Path(__file__).parents[2] / "docs/scoring.md").read_text("utf-8")
EXAMPLE = re.search(r"## Adding a metric.*?```python\n(.*?)```", DOCS, re.DOTALL)[1]


@pytest.fixture
def add_metric(tmp_path, monkeypatch):
    def add(source=EXAMPLE):
        (tmp_path / "metrics").mkdir()
        (tmp_path / "metrics/exact.py").write_text(source)
        monkeypatch.setattr(metrics, "__path__", [*metrics.__path__, str(tmp_path / "metrics")])

    yield add
    del sys.modules[f"{metrics.__name__}.exact"], metrics.exact


@pytest.fixture
def systems(corpus):
    """Right on 15 and on 45 of the 60 sentences."""
    wrong = [f"{line} ja" for line in corpus.ref]
    return {name: [corpus.ref[:n] + wrong[n:]] for name, n in (("a", 15), ("b", 45))}


def test_the_command_knows_it(add_metric, systems, corpus, write, capsys):
    add_metric()
    files = [write(name, lines) for name, (lines,) in systems.items()]
    arguments = ["compare", *files, "--ref", write("ref", corpus.ref), "--source=ref"]
    arguments.append("--length-bins=3")

    def run(format):
        main([*arguments, "--resamples=200", "--metric=exact", f"--format={format}"])
        return capsys.readouterr().out

    table = run("markdown")
    assert "| System | BLEU | chrF | Exact | Exact diff. |" in table
    assert "| 75.00 | +50.00 |" in table
    assert "Exact signature: nrefs:1" in table
    assert "Exact by source length" in table

    found = json.loads(run("json"))
    base, other = found["systems"]
    assert (base["exact"], base["exact_seeds"], base["exact_p"]) == (25, [25], None)
    assert (other["exact_delta"], other["exact_p_holm"]) == (50, 1 / 201)
    for record in (found, base, other, *found["by_length"]):
        assert {key.replace("chrf", "exact") for key in record} <= set(record)
    assert sum(b["exact"]["b"] * b["sentences"] for b in found["by_length"]) == pytest.approx(4500)

    row = list(csv.DictReader(io.StringIO(run("csv"))))[1]
    assert [float(row["exact_ci_low"]), float(row["exact_ci_high"])] == other["exact_ci"]


@pytest.mark.slow
def test_results_gain_its_fields_and_keep_the_others(add_metric, corpus):
    systems = {name: [corpus.system(f"{name}{seed}") for seed in range(5)] for name in "ab"}
    options = {"test": "randomization", "resamples": 8000}  # more than one block of them
    before = compare(systems, [corpus.ref], **options)
    add_metric()
    after = pickle.loads(pickle.dumps(compare(systems, [corpus.ref], **options)))
    assert before.to_dict()["systems"][1].items() < after.to_dict()["systems"][1].items()
    hits = [sum(map(str.__eq__, run, corpus.ref)) for run in systems["b"]]
    assert after["b"].exact_seeds == pytest.approx([100 * count / 60 for count in hits])
    assert not hasattr(after["b"], "exakt")


def test_fractions_are_refused_and_not_rounded(add_metric, systems, corpus):
    add_metric(EXAMPLE.replace("int(text in references)", "0.5"))
    with pytest.raises(TypeError, match="float64"):
        score(systems, [corpus.ref])
