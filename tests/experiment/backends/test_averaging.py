import pytest
import torch

from fairseq_caps.cli import main

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(finished):
    return finished.training("em") / "checkpoints"


def average(*words):
    main(["average", *map(str, words)])


def test_the_average_is_the_mean_of_the_weights_without_the_optimiser(folder, tmp_path):
    paths = [*folder.glob("checkpoint_*_87.pt"), folder / "checkpoint_last.pt"]
    average(folder, "--last", 2, "--out", tmp_path / "mean.pt")
    first, second, mean = (torch.load(path) for path in (*paths, tmp_path / "mean.pt"))
    assert "last_optimizer_state" not in mean
    for name, weight in mean["model"].items():
        if "_float_tensor" not in name:
            torch.testing.assert_close(weight, (first["model"][name] + second["model"][name]) / 2)
    name = "decoder.layers.0.self_attn.out_proj.vote_weight"
    assert not torch.equal(mean["model"][name], second["model"][name])


def test_half_precision_neither_overflows_nor_changes_type(folder, tmp_path):
    state = torch.load(folder / "checkpoint_last.pt")
    state["model"] = {"weight": torch.full((2,), 60000, dtype=torch.half), "step": torch.tensor(3)}
    for name in "ab":
        torch.save(state, tmp_path / name)
    average(tmp_path / "a", tmp_path / "b", "--out", tmp_path / "mean.pt")
    torch.testing.assert_close(torch.load(tmp_path / "mean.pt")["model"], state["model"])


def test_what_cannot_be_averaged_is_refused_and_nothing_is_written(finished, folder, tmp_path):
    last, out = folder / "checkpoint_last.pt", tmp_path / "mean.pt"
    state = torch.load(last)
    state["cfg"]["model"].caps_iterations = 2  # the same shapes
    torch.save(state, tmp_path / "other.pt")
    state["extra_state"]["ema"] = {k: v for k, v in state["model"].items() if "norm" not in k}
    torch.save(state, tmp_path / "ema.pt")
    torch.save({"weight": torch.zeros(1)}, tmp_path / "plain.pt")
    (tmp_path / "cut.pt").write_bytes(last.read_bytes()[:999])
    for words, cause in [
        ([last, finished.training("stock") / "model.pt"], "not a checkpoint of the same model"),
        ([last, tmp_path / "other.pt"], "they differ in the block at"),
        ([last, tmp_path / "plain.pt"], "plain.pt is not a fairseq checkpoint"),
        ([last, tmp_path / "cut.pt"], "cut.pt is cut short"),
        ([last, tmp_path / "none.pt"], "none.pt is not a file"),
        ([tmp_path / "ema.pt", "--ema"], "lacks decoder.*norm"),
        ([last, last], "given twice"),
        ([folder], "--last N"),
        ([tmp_path, "--last", 2], "holds none of fairseq's checkpoints"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            average(*words, "--out", out)
        assert not out.exists()
    with pytest.raises(SystemExit, match="is one of the checkpoints"):
        average(last, "--out", last, "--overwrite")


def test_other_seeds_are_refused_unless_they_began_from_one_model(folder, tmp_path):
    state, paths = torch.load(folder / "checkpoint_last.pt"), [tmp_path / "1.pt", tmp_path / "2.pt"]

    def save(start):
        for seed, path in enumerate(paths):
            state["cfg"]["common"]["seed"] = seed
            state["cfg"]["checkpoint"]["finetune_from_model"] = start
            torch.save(state, path)

    save(None)
    with pytest.raises(SystemExit, match="began from different seeds"):
        average(*paths, "--out", tmp_path / "mean.pt")
    save("start.pt")
    average(*paths, "--out", tmp_path / "mean.pt")
