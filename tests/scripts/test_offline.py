"""scripts/offline.py, in a checkout of a stand-in project with stand-in dependencies."""

import runpy
import shutil
import sys
import venv
import zipfile
from pathlib import Path

import packaging
import pip
import pytest

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "scripts/offline.py"
PROJECT = """
[project]
name = "fairseq-caps"
version = "1"
dependencies = ["torch>=2.6", "numpy", "words[data]>=2", "trainer", "old; python_version < '3.11'"]
[tool.setuptools]
packages = ["fairseq_caps"]
"""


@pytest.fixture
def pack(wheel, index, run, tmp_path):
    for name, version in ("torch", "2.13"), ("torchaudio", "2.11"), ("numpy", "2"), ("data", "1"):
        wheel(index, name, version)
    wheel(index, "words", "2", "data; extra == 'data'", "other; extra == 'other'")
    wheel(index, "trainer", "1", "torch", "torchaudio", "config>=2")
    for version in "123":
        wheel(index, "config", version)
    for tool in pip, packaging:  # the real ones, which the script runs
        wheel(index, tool.__name__, "1")
        folder = Path(tool.__file__).parent
        with zipfile.ZipFile(index / f"{tool.__name__}-1-py3-none-any.whl", "a") as archive:
            for path in folder.rglob("*"):
                if "__pycache__" not in path.parts:
                    archive.write(path, path.relative_to(folder.parent))

    checkout = tmp_path / "checkout"
    for name in ("scripts", "fairseq_caps", "hydra_plugins", "vision"):
        (checkout / name).mkdir(parents=True)
    for name in ("README.md", "LICENSE", "fairseq_caps/__init__.py"):
        (checkout / name).touch()
    (checkout / "setup.py").write_text("import setuptools; setuptools.setup()")
    (checkout / "pyproject.toml").write_text(PROJECT)
    (checkout / "constraints.txt").write_text("config==2\n")
    script = shutil.copy(SCRIPT, checkout / "scripts")

    def pack(*have, status=0):
        (tmp_path / "have").write_text("\n".join(have))
        words = ["--have", tmp_path / "have"] if have else []
        return run(sys.executable, script, "pack", tmp_path / "wheels", *words, status=status)

    return pack


def test_the_real_project_builds_from_what_is_copied(tmp_path):
    runpy.run_path(str(SCRIPT))["build_project"](tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        folders = {name.rpartition("/")[0] for name in archive.namelist()}
    assert {"fairseq_caps", "fairseq_caps/vision", "hydra_plugins"} <= folders


def packed(folder):
    names = {path.name.removesuffix("-py3-none-any.whl") for path in folder.glob("*.whl")}
    return names - {"pip-1", "packaging-1", "fairseq_caps-1"}


def test_it_installs_what_is_lacking_beside_a_torch_that_it_leaves(
    pack, wheel, index, run, tmp_path
):
    pack()
    assert packed(tmp_path / "wheels") == {"words-2", "data-1", "trainer-1", "config-2"}
    assert "exists already" in pack(status=1)

    host, env = tmp_path / "host", tmp_path / "new env"
    venv.create(host, symlinks=True)  # with no pip
    install = (host / "bin/python", tmp_path / "wheels/offline.py", "install", env)
    on_host = (sys.executable, "-m", "pip", "--python", host, "install")
    assert run(*install, status=1).startswith("error: torch>=2.6 must be there already")
    wheel(index, "torch", "2.8", "a-library-that-pip-does-not-know")
    run(*on_host, "--no-deps", "torch==2.8", "config==1")
    assert run(*install, status=1).startswith("error: no wheel fits numpy;")
    assert not env.exists()

    run(*on_host, "numpy")
    shutil.rmtree(index)
    before = sorted(host.rglob("*"))
    run(*install)
    assert sorted(host.rglob("*")) == before
    code = "import fairseq_caps, data, torch, config; print(torch.version, config.version)"
    assert run(env / "bin/python", "-I", "-c", code) == "2.8 2\n"


def test_a_list_of_the_machines_packages_decides_what_is_packed(pack, tmp_path):
    assert "expected NAME or NAME==VERSION" in pack("torch 2.8", status=1)
    assert "torch>=2.6 must be there already, but found 2.1" in pack("torch==2.1", status=1)
    assert not list(tmp_path.glob("*wheels*"))
    pack("torch==2.8.0+cu126", "Config==3", "data")
    assert packed(tmp_path / "wheels") == {"numpy-2", "words-2", "trainer-1"}
