"""[train] learning_rates: each system's best on validation, with a seed of its own."""

import shutil

import pytest
import sacrebleu

from fairseq_caps.text.lines import read_lines

pytestmark = pytest.mark.slow


@pytest.fixture
def tuned(lab):
    lab.edit("--lr 1e-2 ", "")
    lab.edit("--max-update 94", "--max-update 30")
    lab.edit("average = 3", "learning_rates = [2e-2, 1e-7]")
    lab.edit('endpoint = ["news"]', 'endpoint = ["news"]\nmetric = "chrf"')
    return lab


def test_each_system_trains_its_seeds_at_its_best_rate(tuned, new_lab, tmp_path):
    tuned.edit("[systems]", '[systems]\nfixed.flags = "--caps-positions none --lr 1e-3"')
    trained = [stage for stage in tuned.run() if stage.startswith("training")]
    assert trained == [
        *(f"training {name} at --lr {rate}" for name in ("stock", "em") for rate in (1e-7, 2e-2)),
        *(f"training {name} seed 1" for name in ("fixed", "stock", "em")),
    ]
    report, references = tuned.report(), [read_lines(tuned.root / "text/dev.de")]
    assert report["rates"].keys() == {"stock", "em"}
    for system, choice in report["rates"].items():
        scores = {}
        for folder in (tuned.out / "rates" / system).iterdir():
            assert [path.name for path in folder.rglob("*.txt")] == ["dev.txt"]
            assert "'seed': 0," in (folder / "train.log").read_text()
            lines = (folder / "translations/dev.txt").read_text().splitlines()
            scores[folder.name[3:]] = sacrebleu.corpus_chrf(lines, references).score
        assert choice["scores"] == pytest.approx(scores)
        assert choice["chosen"] == max(scores, key=scores.get)
        assert len(set(scores.values())) == 2
        assert f"'lr': [{choice['chosen']}]" in (tuned.training(system) / "train.log").read_text()
    assert "learning rate of the list" in " ".join(report["warnings"])

    assert tuned.run() == []
    assert "its learning rates were chosen" in tuned.refused("--", "--max-update", "40")
    first = tuned.out
    tuned.edit("[2e-2, 1e-7]", "[2e-2, 1e-7, 1e-8]")
    assert "[train] learning_rates was" in tuned.refused()
    tuned.out = tmp_path / "wider"
    stages = tuned.run("--reuse", str(first), "--systems", "stock")
    trials = [stage for stage in stages if "--lr" in stage]
    assert trials == ["training stock at --lr 1e-08", "translating dev with stock at --lr 1e-08"]

    chosen = tuned.report()["rates"]["stock"]["chosen"]
    shutil.rmtree(tuned.out / "rates")
    assert tuned.run("--systems", "stock") == []
    assert tuned.report()["rates"] == {"stock": {"scores": {}, "diverged": [], "chosen": chosen}}


def test_seeds_with_a_given_rate_are_never_pooled_with_tuned_ones(finished):
    finished.edit("--lr 1e-2 ", "")
    finished.edit("average = 3", "average = 3\nlearning_rates = [1e-2, 1e-3]")
    assert "stock seed 1 did not get its --lr from" in finished.refused("--seeds", "1,2")


def test_a_dry_run_shows_the_trials_first(tuned, capsys):
    tuned.graft("--max-update 4")
    tuned.edit("--optimizer adam", "--optimizer adam --lr 0.5")
    tuned.run("--dry-run", "--systems", "em")
    lines = [
        line.split() for line in capsys.readouterr().out.splitlines() if "fairseq-train" in line
    ]
    assert [
        (words[words.index("--lr") + 1], words[words.index("--seed") + 1]) for words in lines
    ] == [
        *(("0.5", "0"), ("0.5", "1")),  # the starts
        *(("1e-07", "0"), ("0.02", "0"), ("RATE", "1")),
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--seeds", "0,1"], "seed 0 chooses the learning rates"),
        (["--", "--lr", "1"], "after --: --lr cannot go with [train] learning_rates"),
    ],
)
def test_what_would_spoil_the_choice_is_refused(tuned, words, message):
    assert message in tuned.refused(*words)
