import errno
import random
import shutil

import pytest
import torch

from fairseq_caps.cli import main
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.fairseq import checkpoints

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(finished):
    return finished.training("em") / "checkpoints"


def test_checkpoints_are_ordered_by_number_and_not_by_name(tmp_path):
    for epoch in (9, 10, 11):
        (tmp_path / f"checkpoint{epoch}.pt").touch()
    assert [path.stem for path in checkpoints.latest(tmp_path, 2)] == [
        "checkpoint10",
        "checkpoint11",
    ]


def test_a_checkpoint_written_twice_into_one_file_is_not_whole(folder):
    last = folder / "checkpoint_last.pt"
    shutil.copy(last, folder / "checkpoint_9_99.pt.tmp")
    for path in (last, folder / "checkpoint_best.pt"):
        path.write_bytes(path.read_bytes()[:777] + path.read_bytes())
    assert checkpoints.restore_last(folder) == checkpoints.updates_of(last) == 87
    assert not list(folder.glob("*.tmp"))


def test_a_failing_disk_deletes_no_checkpoint(folder, monkeypatch):
    def stale(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    before = sorted(folder.iterdir())
    monkeypatch.setattr(checkpoints, "open", stale, raising=False)
    with pytest.raises(OSError, match="Stale"):
        checkpoints.restore_last(folder)
    assert sorted(folder.iterdir()) == before


def test_a_changed_byte_is_found_or_changes_nothing(tmp_path):
    weights, path = {name: torch.rand(20) for name in "abc"}, tmp_path / "checkpoint.pt"
    torch.save(weights, path)
    whole, rng, found = path.read_bytes(), random.Random(0), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :])
        if not checkpoints.is_intact(path):
            found += 1
            continue
        loaded = torch.load(path)
        assert all(torch.equal(loaded[name], weights[name]) for name in weights), at
    assert found > 240


def test_a_damaged_checkpoint_is_neither_averaged_nor_loaded(folder, damage, tmp_path):
    from fairseq import checkpoint_utils

    damage(last := folder / "checkpoint_last.pt")
    with pytest.raises(SystemExit, match=r"checkpoint_last\.pt is damaged"):
        main(["average", str(last), "--out", str(tmp_path / "mean.pt")])
    with pytest.raises(UsageError, match=r"checkpoint_last\.pt is damaged"):
        checkpoint_utils.load_checkpoint_to_cpu(str(last))


@pytest.mark.parametrize(
    ("update", "needs_all", "found"), [(87, True, 58), (87, False, 94), (29, True, 94)]
)
def test_a_damaged_part_of_the_mean_is_made_again_if_it_can_be(
    folder, damage, update, needs_all, found
):
    damage(next(folder.glob(f"*_{update}.pt")))
    assert checkpoints.restore_last(folder, needs_all=needs_all) == found
    assert max(map(checkpoints.updates_of, folder.iterdir())) == found


def test_the_best_is_put_back_from_its_twin_or_missed(folder):
    best, last = folder / "checkpoint_best.pt", folder / "checkpoint_last.pt"
    assert checkpoints.updates_of(best) == 94
    shutil.copy(next(folder.glob("*_58.pt")), best)  # as if killed before the copy
    assert checkpoints.restore_last(folder, needs_best=True) == checkpoints.updates_of(best) == 94
    state = torch.load(last)
    state["extra_state"]["best"] = 0.001
    torch.save(state, last)
    with pytest.raises(UsageError, match=r"checkpoint_best\.pt is lost"):
        checkpoints.restore_last(folder, needs_best=True)


@pytest.mark.slow
def test_a_save_at_an_epochs_end_is_averaged(lab, cases):
    """An epoch is 10 updates, and a save is due after every 30."""
    lab.recipe = cases / "09-save-at-epoch-end" / "r.toml"
    lab.run("--keep-checkpoints")
    assert lab.summary("em")["averaged_updates"] == [60, 90]
    kept = {path.name for path in (lab.training("em") / "checkpoints").glob("checkpoint_?_*")}
    assert kept == {"checkpoint_6_60.pt", "checkpoint_9_90.pt"}
