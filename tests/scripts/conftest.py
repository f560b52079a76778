import os
import subprocess
import zipfile

import pytest


@pytest.fixture
def wheel():
    def write(folder, name, version, *requires):
        """A stand-in, whose module holds its version."""
        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        about = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
        folder.mkdir(exist_ok=True)
        with zipfile.ZipFile(folder / f"{module}-{version}-py3-none-any.whl", "w") as archive:
            archive.writestr(f"{module}.py", f"version = {version!r}")
            archive.writestr(f"{info}/METADATA", "\n".join(["Metadata-Version: 2.1", *about, ""]))
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            archive.writestr(f"{info}/RECORD", "")

    return write


@pytest.fixture
def index(tmp_path):
    """The one folder from which `run`'s pip can fetch."""
    return tmp_path / "index"


@pytest.fixture
def run(index):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "PYTHONPATH"))}
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)}

    def run(*argv, status=0):
        done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, env=env)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run
