"""`fairseq-hydra-train`, with the configuration that docs/flags.md shows."""

import re
from pathlib import Path

import pytest
import torch

PAGE = (Path(__file__).parents[2] / "docs/flags.md").read_text("utf-8")


@pytest.mark.slow
def test_hydra_trains_the_model_that_the_flags_do(fairseq, data_bin, tmp_path):
    from fairseq import checkpoint_utils

    import fairseq_caps.models  # noqa: F401

    (tmp_path / "caps.yaml").write_text(re.search(r"# caps\.yaml\n.*?(?=```)", PAGE, re.DOTALL)[0])
    words = (
        "--config-dir . --config-name caps +model.caps_iterations=2 +model.encoder_embed_dim=24 "
        "optimization.max_update=2 dataset.max_tokens=200 dataset.num_workers=0 common.cpu=true "
        "dataset.ignore_unused_valid_subsets=true distributed_training.distributed_world_size=1 "
        "hydra.run.dir=hydra"
    )
    code = "from fairseq_cli.hydra_train import cli_main; cli_main()"
    fairseq.python(code, *words.split(), f"+task.data={data_bin}", cwd=tmp_path)
    flags = (
        "--arch caps_transformer_tiny --caps-positions Enc1,EDtop --caps-iterations 2 --lr 5e-4 "
        "--encoder-embed-dim 24 --lr-scheduler inverse_sqrt --max-update 2 "
        "--criterion label_smoothed_cross_entropy --label-smoothing 0.1"
    )
    fairseq("train", data_bin, fairseq.training, flags, cwd=tmp_path)
    paths = [str(tmp_path / folder / "checkpoints/checkpoint_last.pt") for folder in ("hydra", ".")]
    (by_hydra,), (by_flags,) = (checkpoint_utils.load_model_ensemble([path])[0] for path in paths)
    assert "iterations=2" in repr(by_hydra)
    assert repr(by_hydra) == repr(by_flags)  # with each merger's settings
    torch.testing.assert_close(
        dict(by_hydra.named_parameters()), dict(by_flags.named_parameters()), rtol=0, atol=0
    )
