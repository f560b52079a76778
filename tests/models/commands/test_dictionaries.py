"""Weights meet only their own dictionaries, or the same symbols in another order."""

import os
import random
import shutil

import pytest
import torch
from fairseq import checkpoint_utils

from fairseq_caps.cli import main
from fairseq_caps.corpora.steps import binary
from fairseq_caps.models import dictionaries

pytestmark = pytest.mark.slow


def rebinarised(data_bin, folder, change):
    """The same text, under dictionaries whose lines went through `change`."""
    folder.mkdir()
    for lang in ("en", "de"):
        lines = (data_bin / f"dict.{lang}.txt").read_text("utf-8").splitlines(keepends=True)
        (folder / f"dict.{lang}.txt").write_text("".join(change(lines)), "utf-8")
        old, new = (binary.Dictionary(root / f"dict.{lang}.txt") for root in (data_bin, folder))
        for name in (f"{split}.en-de.{lang}" for split in ("train", "valid", "test")):
            new.write(folder / name, [new.encode(old.read(data_bin / name))])
    return folder


@pytest.fixture
def shuffled(data_bin, tmp_path):
    return rebinarised(
        data_bin, tmp_path / "shuffled", lambda x: random.Random(0).sample(x, len(x))
    )


@pytest.fixture
def other(data_bin, tmp_path):
    return rebinarised(data_bin, tmp_path / "other", lambda lines: ["zebra 1\n", *lines[1:]])


def validation_loss(path, data):
    (model,), cfg, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(path)], {"data": str(data)}
    )
    task.load_dataset("valid", combine=False)
    batch = task.dataset("valid").collater(list(task.dataset("valid")))
    return task.valid_step(batch, model, task.build_criterion(cfg.criterion))[0].item()


@pytest.fixture(params=["stored", "at the stored path"])
def checkpoint(request, trained, tmp_path):
    state = torch.load(trained / "checkpoint2.pt")
    state["cfg"]["task"]["eval_bleu"] = False
    if request.param == "stored":
        state["cfg"]["task"]["data"] = "gone"
    else:  # as an earlier release, or fairseq alone, wrote it
        del state[dictionaries.KEY]
    torch.save(state, tmp_path / "model.pt")
    return tmp_path / "model.pt"


def test_decoding_follows_the_symbols_or_is_refused(
    checkpoint, data_bin, shuffled, other, tmp_path
):
    expected = validation_loss(checkpoint, data_bin)
    assert validation_loss(checkpoint, shuffled) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="does not go with this source dictionary"):
        validation_loss(checkpoint, other)
    with pytest.raises(ValueError, match="their vocabularies differ in size"):
        validation_loss(checkpoint, rebinarised(data_bin, tmp_path / "short", lambda x: x[:-8]))


def test_a_folder_that_was_made_again_is_not_taken_for_a_checkpoints_own(
    trained, data_bin, shuffled, tmp_path
):
    state = torch.load(trained / "checkpoint2.pt")
    del state[dictionaries.KEY]
    state["cfg"]["task"] |= {"data": str(shuffled), "eval_bleu": False}
    torch.save(state, path := tmp_path / "model.pt")
    os.utime(path, (0, 0))
    assert dictionaries.of_checkpoint(state, path) is None


def test_fine_tuning_follows_the_symbols_and_resuming_is_refused(
    fairseq, caps, trained, shuffled, tmp_path, logged
):
    def train(*flags, **options):
        shared = (caps, fairseq.small, fairseq.training, "--store-ema --save-dir", tmp_path / "new")
        return fairseq("train", shuffled, *shared, *flags, **options)

    refused = train("--max-epoch 3 --restore-file", trained / "checkpoint2.pt", check=False)
    assert "with these symbols in another order" in refused.stderr
    output = train("--max-update 1 --lr 1e-7 --finetune-from-model", trained / "checkpoint2.pt")
    before, after = (
        float(logged(log, "valid_loss")[-1]["valid_loss"])
        for log in ((trained / "log").read_text(), output.stdout)
    )
    assert after == pytest.approx(before, abs=0.002)
    state = torch.load(tmp_path / "new/checkpoint_last.pt")
    old = torch.load(trained / "checkpoint2.pt")
    symbols = [saved[dictionaries.KEY]["decoder"].split("\n") for saved in (old, state)]
    rows = [saved["extra_state"]["ema"]["decoder.embed_tokens.weight"] for saved in (old, state)]
    torch.testing.assert_close(
        rows[0][9], rows[1][symbols[1].index(symbols[0][9])], atol=1e-3, rtol=0
    )

    shutil.copy(trained / "checkpoint2.pt", tmp_path / "first.pt")
    both = [str(tmp_path / name) for name in ("first.pt", "new/checkpoint_last.pt")]
    with pytest.raises(SystemExit, match="trained with other dictionaries"):
        main(["average", *both, "--out", str(tmp_path / "mean.pt")])
