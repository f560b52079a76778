"""The tests' error rates, on generated text always and on real systems where there are any."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from fairseq_caps.scoring import score, significance
from fairseq_caps.scoring.metrics.bleu import Bleu

SCRIPTS = Path(__file__).parents[2] / "scripts"
calibration = runpy.run_path(str(SCRIPTS / "significance_calibration.py"))
Simulator = calibration["Simulator"]


@pytest.fixture(scope="module", params=["generated", "wmt22"])
def simulator(request, make_corpus):
    if request.param == "wmt22":
        wmt22 = request.getfixturevalue("wmt22")
        return Simulator(wmt22("hyp.Online-A"), wmt22("hyp.Online-B"), wmt22("ref.A"), 500, 0)
    corpus = make_corpus(400)
    return Simulator(corpus.system(0), corpus.system(1), [corpus.ref], 500, 0)


@pytest.fixture
def simulate(simulator):
    def simulate(method, *args, resamples, **options):
        simulator.resamples, simulator.rng = resamples, np.random.default_rng(0)
        return method(simulator, *args, **options)

    return simulate


@pytest.mark.slow
def test_no_difference_is_significant_one_time_in_twenty(simulate):
    rates = simulate(Simulator.single_runs, 5000, resamples=199)
    assert 0.035 <= rates["bootstrap"] <= 0.065
    assert rates["sacrebleu"] > 0.08


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [3, 5])
def test_runs_that_differ_in_quality(simulate, seeds):
    rates = simulate(Simulator.seeded_runs, 1000, (seeds, seeds), 1.5, resamples=100)
    assert rates["bootstrap"] <= 0.055
    assert rates["paired"] <= 0.07
    assert rates["sacrebleu"] > 0.2
    if seeds == 5:
        real = simulate(Simulator.seeded_runs, 300, (5, 5), 1.5, 2.5, 0.8, resamples=100)
        assert real["paired"] > real["bootstrap"] + 0.1
    if seeds == 3:
        gain = 4 * rates["error"]
        real = simulate(Simulator.seeded_runs, 1000, (3, 3), 1.5, gain, resamples=100)
        assert real["delta"] / real["error"] == pytest.approx(4, abs=0.3)
        assert real["welch"] >= 0.75 > real["bootstrap"] >= 0.5  # the cost of keeping the level


def test_the_column_for_sacrebleu_is_what_sacrebleu_gives(corpus):
    runs = [corpus.system(0), corpus.system(1)]
    theirs = PairedTest(list(zip("ab", runs, strict=True)), {"BLEU": BLEU()}, [corpus.ref], "bs")
    rows = score({"s": runs}, [corpus.ref])._statistics("s")[Bleu]
    draws = significance.bootstrap(rows, Bleu.score, 1000, np.random.default_rng(12345))
    (delta,) = np.diff(Bleu.score(rows.sum(1)))
    found = calibration["sacrebleu_p"](delta, draws[:, 1] - draws[:, 0])
    assert found == pytest.approx(theirs()[1]["BLEU"][1].p_value, abs=0.002)


@pytest.mark.slow
def test_the_scripts_run(corpus, write, capsys):
    files = [write("a", corpus.system(0)), write("b", corpus.system(1))]
    arguments = [*files, "--ref", write("ref", corpus.ref), "--resamples", "100"]
    calibration["main"]([*arguments, "--pairs", "10", "--spreads", "1"])
    assert capsys.readouterr().out.count("| 5 and 5 |") == 5
    runpy.run_path(str(SCRIPTS / "significance_benchmark.py"))["main"](arguments)
    assert "times as fast" in capsys.readouterr().out
