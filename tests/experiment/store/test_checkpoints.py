import errno
import shutil

import pytest

from fairseq_caps.experiment.store import checkpoints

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
