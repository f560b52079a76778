import re

import pytest

from fairseq_caps.experiment.backends.fairseq import preflight
from fairseq_caps.experiment.backends.fairseq.logs import Throughput

pytestmark = pytest.mark.slow


def test_an_estimate_scales_the_trial_and_fixes_nothing(lab, original, capsys):
    lab.edit("--max-update 94", "--max-epoch 1000")
    assert len(lab.run("--estimate", "--systems", "em", "--seeds", "1,2,3", "--jobs", "1")) == 2
    printed = capsys.readouterr().out
    row = re.search(r"^em .*", printed, re.MULTILINE)[0].replace(",", "").split()
    trainings, updates, pace, hours, decoding, total, model = map(float, row[1:8])
    assert (trainings, updates) == (
        3,
        1000 * Throughput.read(original.training("em") / "train.log").updates_per_epoch,
    )
    assert hours >= 0.9 * updates * pace / 3600
    assert total == pytest.approx(3 * (hours + decoding), rel=0.15)
    assert f"Time: {row[6]} hours" in printed
    assert model == pytest.approx(
        (original.training("em") / "model.pt").stat().st_size / 1e6, abs=0.06
    )
    assert re.search(r"Disk: .* at the end.*\nPeak memory: [\d.]+ [MG]B", printed)
    assert not (lab.out / "systems").exists()
    assert not list(lab.out.glob(".estimate*"))
    lab.run("--systems", "em", "--", "--max-update", "1", "--lr", "1e-3")


def test_an_estimate_leaves_a_finished_run_alone(finished, capsys):
    before = finished.snapshot()
    assert finished.run("--estimate") == []
    assert "is finished" in capsys.readouterr().out
    finished.run("--estimate", "--", "--max-update", "200")
    assert "2 training(s)" in capsys.readouterr().out
    assert finished.snapshot() == before


def test_the_pace_leaves_out_the_first_updates(tmp_path):
    line = '| train_inner | {"wpb": "100", "wps": "%s", "gb_free": "%s"}\n'
    steps = "".join(line % pair for pair in [(1, 9), (2, 9), (50, 7.5), (50, 8), (50, 8), (40, 8)])
    (tmp_path / "log").write_text(f"grouped total_num_itrs = 7\n{steps}")
    pace = Throughput.read(tmp_path / "log")
    assert (pace.seconds_per_update, pace.updates_per_epoch) == (2, 7)
    assert pace.least_free_gpu_bytes == 7.5 * (1 << 30)


def test_tensorboard_gets_a_folder_for_each_training(lab, monkeypatch):
    given = ["--", "--max-update", "2", "--tensorboard-logdir", str(lab.root / "board")]
    with monkeypatch.context() as patch:
        patch.setattr(preflight, "find_spec", lambda _: None)
        assert "pip install tensorboardX" in lab.refused(*given)
    lab.edit('endpoint = ["news"]', 'endpoint = ["dev"]')
    lab.run(*given)
    events = (lab.root / "board").glob("**/valid/events.*")
    assert sorted(path.parents[1].relative_to(lab.root).as_posix() for path in events) == [
        f"board/my run/systems/{system}/seed1" for system in ("em", "stock")
    ]
