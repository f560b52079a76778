import json
import shutil

import pytest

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
    assert "going on from update 87" in capsys.readouterr().err
    assert same_weights(training / "model.pt", original.training("em") / "model.pt")


def test_a_kill_after_the_last_update_adds_no_update(finished):
    unfinish(finished.training("em"))
    log = finished.training("em") / "train.log"
    log.write_text(log.read_text().partition("done training")[0])
    assert "training em seed 1" not in finished.run()
    assert finished.summary("em")["updates"] == 94


def test_a_training_does_not_go_on_with_other_ranks_or_batches(finished):
    unfinish(finished.training("em"))
    assert "with --max-tokens 100 fairseq" in finished.refused("--", "--max-tokens", "100")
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
    assert "from 100 to 200; the tokens an update" in "".join(finished.report()["warnings"])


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
    assert "going on from update 3" in capsys.readouterr().err
    assert lab.summary("em")["averaged_updates"] == [3, 6]
    assert same_weights(training / "model.pt", whole)
