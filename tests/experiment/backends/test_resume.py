import json
import shutil

import pytest
import torch

from fairseq_caps.experiment import Translator
from fairseq_caps.experiment.backends.fairseq.logs import TrainingLog

pytestmark = pytest.mark.slow


def unfinish(training):
    for name in ("training.json", "model.pt"):
        (training / name).unlink()
    shutil.rmtree(training / "translations")


def test_after_a_full_disk_training_goes_on_from_the_last_whole_checkpoint(
    finished, original, same_weights, capsys
):
    training = finished.training("em")
    unfinish(training)
    for name in ("checkpoint_last.pt", "checkpoint_best.pt"):
        path = training / "checkpoints" / name
        path.write_bytes(path.read_bytes()[:5000])
    assert finished.run()[0] == "training em seed 1"
    assert "resuming from update 87" in capsys.readouterr().err
    assert same_weights(training / "model.pt", original.training("em") / "model.pt")


def test_damaged_bytes_lead_to_the_checkpoint_before_and_the_users_files_stay(
    finished, original, damage, same_weights, capsys
):
    training = finished.training("em")
    folder = training / "checkpoints"
    unfinish(training)
    theirs = [folder / name for name in ("checkpoint_last.pt.bak", "checkpoint_good.pt", "notes")]
    for path in theirs:
        shutil.copy(folder / "checkpoint_last.pt", path)
    for path in (*folder.glob("checkpoint_[lb]*.pt"), *folder.glob("*_87.pt")):
        damage(path)
    finished.run()
    said = capsys.readouterr().err
    assert "checkpoint_last.pt is damaged" in said
    assert "resuming from update 58" in said
    assert same_weights(training / "model.pt", original.training("em") / "model.pt")
    assert sorted(folder.iterdir()) == sorted(theirs)


def test_another_backend_may_go_on(finished):
    assert finished.run("--", "--caps-backend", "tuned") == []


def test_a_kill_after_the_last_update_adds_no_update(finished):
    unfinish(finished.training("em"))
    log = finished.training("em") / "train.log"
    log.write_text(log.read_text().partition("done training")[0])
    assert "training em seed 1" not in finished.run()
    assert finished.summary("em")["updates"] == 94


def test_a_training_goes_on_in_smaller_steps_and_the_report_says_so(finished):
    training = finished.training("em")
    unfinish(training)
    for name in ("checkpoint_last.pt", "checkpoint_best.pt"):
        (training / "checkpoints" / name).unlink()
    launch = json.loads((training / "launch.json").read_text())
    del launch["max_tokens_by_update"]  # as earlier releases wrote it
    (training / "launch.json").write_text(json.dumps(launch))

    fewer = finished.refused("--", "--max-tokens", "100", "--update-freq", "2")
    assert "tokens per update was 400, and is now 200" in fewer
    with pytest.raises(SystemExit, match="dataset is empty"):  # and so it leaves no mark
        finished.run("--", "--max-tokens", "2")
    finished.run("--", "--max-tokens", "100")
    assert "'update_freq': [4]" in (training / "train.log").read_text()
    report = finished.report()
    sizes = {one["system"]: one["max_tokens_by_update"] for one in report["trainings"]}
    assert sizes == {"stock": [[0, 200]], "em": [[0, 200], [87, 100]]}
    assert finished.summary("em")["updates"] == 94
    said = "em seed 1 went from --max-tokens 200 to 100 after update 87"
    assert said in (finished.out / "report.md").read_text()


def test_what_fairseq_saves_in_a_crash_fixes_no_setting(lab):
    with pytest.raises(SystemExit, match="every training diverged"):
        lab.run("--systems", "stock", "--", "--lr", "1e30")
    assert [path.name for path in lab.training("stock").glob("checkpoints/*")] == ["crash.pt"]
    lab.run("--systems", "stock", "--", "--max-update", "2")
    assert lab.summary("stock")["averaged_updates"] == [2]


def test_lost_steps_that_were_made_again_are_not_counted(tmp_path):
    lost = "attempting to recover from OOM in forward/backward pass\n"
    saved, loaded = (
        f"{what} checkpoint a.pt (epoch 1 @ 29 updates)\n" for what in ("Saved", "Loaded")
    )
    (tmp_path / "log").write_text(lost * 2 + saved + lost * 21 + loaded + lost)
    assert TrainingLog(tmp_path / "log").out_of_memory == 3


def test_a_training_does_not_go_on_with_other_ranks(finished):
    unfinish(finished.training("em"))
    launch = finished.training("em") / "launch.json"
    launch.write_text(json.dumps({**json.loads(launch.read_text()), "ranks": 2}))
    assert "em seed 1 was started on 2 device(s)" in finished.refused()


def test_steps_lost_to_memory_are_reported_and_many_stop_the_run(finished, monkeypatch):
    lost = "WARNING | attempting to recover from OOM in forward/backward pass\n"
    training = finished.training("em")
    unfinish(training)
    (training / "train.rank1.log").write_text(lost * 2)
    finished.run()
    assert "em seed 1 ran out of memory in 2 step(s)" in "".join(finished.report()["warnings"])

    monkeypatch.setattr(
        finished, "_fork", lambda _, log, __, tick: (log.write_text(lost * 21), tick())
    )
    assert "add -- --max-tokens 100" in finished.refused("--seeds", "2")
    monkeypatch.undo()
    finished.edit("--beam 2", "--beam 2 --batch-size 8")
    finished.run("--seeds", "2", "--systems", "stock", "--", "--max-tokens", "100")
    assert "from 100 to 200; the tokens per update" in "".join(finished.report()["warnings"])


def test_a_recipe_trains_and_translates_in_bf16(lab):
    lab.edit("--beam 2", "--beam 2 --bf16")
    lab.run("--systems", "em", "--", "--bf16", "--max-update", "4")
    assert "'bf16': True" in (lab.training("em") / "train.log").read_text()
    assert len((lab.training("em") / "translations/news.txt").read_text().splitlines()) == 75
    network = Translator(lab.out, cpu=True)._model._network
    assert {weight.dtype for weight in network.parameters()} == {torch.bfloat16}
    assert "--bf16 was on, and is now not given" in lab.refused("--", "--max-update", "4")


def test_a_grafted_training_goes_on_from_its_own_checkpoint(original, lab, same_weights, capsys):
    graft = "--max-update 6 --save-interval-updates 3 --lr 1e-3 --lr-scheduler inverse_sqrt"
    lab.graft(f"{graft} --warmup-updates 4")
    lab.run("--systems", "em", "--keep-checkpoints", "--reuse", str(original.out))
    training = lab.training("em")
    whole = shutil.copy(training / "model.pt", lab.root)

    unfinish(training)
    for path in (training / "checkpoints").iterdir():
        if not path.name.endswith("_3.pt"):
            path.unlink()
    assert lab.run("--systems", "em")[0] == "training em seed 1"
    assert "resuming from update 3" in capsys.readouterr().err
    assert lab.summary("em")["averaged_updates"] == [3, 6]
    assert same_weights(training / "model.pt", whole)
