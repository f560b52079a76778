"""What pip makes of our dependencies, with stand-ins that ask for what the real releases do."""

import json
import sys
import venv
from pathlib import Path

import pytest
import tomllib

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("own", [["torch==2.8.0"], ["torch==2.8.0", "torchaudio==2.8.0"]])
def test_installing_leaves_the_users_torch(wheel, index, run, tmp_path, own):
    for version in ("2.8.0", "2.10.0", "2.13.0"):
        wheel(index, "torch", version)
    for version in ("2.8.0", "2.10.0"):
        wheel(index, "torchaudio", version, f"torch=={version}")
    wheel(index, "torchaudio", "2.11.0")
    wheel(index, "torchaudio", "2.11.1", "torch>=2.11")
    wheel(index, "fairseq-fixed", "0.12.3.1", "torch>=1.13", "torchaudio>=0.8.0")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    ours = [one for one in project["project"]["dependencies"] if one.startswith(("torch", "fair"))]
    wheel(index, "fairseq-caps", "1", *ours)

    venv.create(tmp_path / "env", symlinks=True)
    install = (sys.executable, "-m", "pip", "--python", tmp_path / "env", "install", "--quiet")
    run(*install, *own)
    report = json.loads(run(*install, "--dry-run", "--report", "-", "fairseq-caps"))
    added = {one["metadata"]["name"] for one in report["install"]}
    assert "fairseq-fixed" in added
    assert added.isdisjoint(one.partition("==")[0] for one in own)
