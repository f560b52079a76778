#!/usr/bin/env python3
"""Install fairseq-caps on a machine that has its own torch and no network.

    .venv/bin/python scripts/offline.py pack wheels    # where there is a network
    python3 wheels/offline.py install ENV              # there, with the Python that has torch

ENV is a new virtual environment that sees that Python's packages, and changes none of them.
"""

import argparse
import email.message
import os
import platform
import re
import shutil
import site
import subprocess
import sys
import tempfile
import venv
import zipfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = "fairseq-caps"
SOURCE_FILES = ("pyproject.toml", "setup.py", "README.md", "LICENSE")
SOURCE_FOLDERS = ("fairseq_caps", "hydra_plugins", "vision")
TOO_LARGE = ("torch", "numpy", "scipy", "scikit-learn", "matplotlib", "pillow")  # to pack
UNUSED = "torchaudio"  # fairseq asks for it, and imports it only for speech
TOOLS = ("pip", "packaging")  # `install` runs these straight from their wheels
PYTHON = "{}.{}".format(*sys.version_info)

Present = dict[str, str | None]  # versions by name; None if it is not known


class Refusal(Exception):
    """An error that ends the script with one line."""


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def wheel_of(name: str, folder: Path) -> Path | None:
    wheels = (path for path in folder.glob("*.whl") if canonical(path.name.split("-")[0]) == name)
    return next(wheels, None)


def wheel_metadata(wheel: Path) -> email.message.Message:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
        return email.message_from_bytes(archive.read(name))


def missing_wheels(
    present: Present, markers: dict[str, str], get_wheel: Callable[[str, str], Path | None]
) -> list[Path]:
    """Return the wheels that the project needs beside the packages that are `present`.

    `get_wheel` takes a package's name and version limits. pip's own resolver would not do: it
    would fetch a torch, and check everything else that the machine has installed.
    """
    from packaging.requirements import Requirement

    wheels: dict[str, Path] = {}
    queue, seen, unavailable = [Requirement(PROJECT)], set(), []
    for wanted in queue:
        name, limits = canonical(wanted.name), wanted.specifier
        if name == UNUSED or wanted in seen:
            continue
        seen.add(wanted)
        version = present.get(name)
        fits = name in present and (not version or limits.contains(version, prereleases=True))
        if name == "torch" and not fits:
            raise Refusal(f"torch{limits} must be there already, but found {version or 'none'}")
        if fits and not wanted.extras and name != PROJECT:
            continue
        wheel = wheels.get(name) or get_wheel(name, str(limits))
        if not wheel or not limits.contains(wheel_metadata(wheel)["Version"], prereleases=True):
            unavailable.append(f"{name}{limits}")
            continue
        wheels[name] = wheel
        for need in map(Requirement, wheel_metadata(wheel).get_all("Requires-Dist", [])):
            cases = ({**markers, "extra": extra} for extra in ("", *wanted.extras))
            if not need.marker or any(map(need.marker.evaluate, cases)):
                queue.append(need)
    if unavailable:
        raise Refusal(
            f"no wheel fits {', '.join(unavailable)}; "
            "pack again with the --have and --python that describe the offline machine"
        )
    return list(wheels.values())


def pip(
    *words: object, program: tuple[object, ...] = (sys.executable, "-m", "pip"), **variables: str
) -> None:
    argv = [str(word) for word in (*program, *words, "--no-deps", "--disable-pip-version-check")]
    done = subprocess.run(argv, capture_output=True, text=True, env={**os.environ, **variables})
    if done.returncode:
        causes = re.findall(r"^(?:ERROR|error): (.*)", done.stderr, re.MULTILINE)
        cause = causes[0] if causes else done.stderr.strip().rpartition("\n")[2]
        raise Refusal(f"pip failed: {cause}")


def read_present(listing: Path) -> Present:
    present: Present = {}
    for line in filter(None, map(str.strip, listing.read_text("utf-8").splitlines())):
        if not (match := re.fullmatch(r"([\w.-]+)(?:==(\S+))?", line)):
            raise Refusal(f"{listing}: expected NAME or NAME==VERSION, not {line!r}")
        present[canonical(match[1])] = match[2]
    return present


def fetch(wanted: str, folder: Path, args: argparse.Namespace) -> None:
    """Download a wheel for the offline machine, or build one if none is published."""
    common = [wanted, "--constraint", ROOT / "constraints.txt"]
    # pip takes no wheel for an older glibc unless that is named too.
    tags = [*(f"_2_{minor}" for minor in range(int(args.glibc[2:]), 4, -1)), "2014", "2010", "1"]
    target = [f"--platform=manylinux{tag}_{args.machine}" for tag in tags]
    target += ["--python-version", args.python, "--only-binary", ":all:"]
    try:
        pip("download", *common, *target, "--dest", folder)
    except Refusal as unavailable:
        with tempfile.TemporaryDirectory() as scratch:
            # In isolation, fairseq's build would download a torch.
            pip("wheel", *common, "--no-build-isolation", "--wheel-dir", scratch)
            (built,) = Path(scratch).iterdir()
            is_same_platform = (args.python, args.machine) == (PYTHON, platform.machine())
            if not (is_same_platform or built.name.endswith("-none-any.whl")):
                raise Refusal(
                    f"{wanted} must be compiled; pack with Python {args.python} on {args.machine}"
                ) from unavailable
            shutil.move(built, folder)


def build_project(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:  # a checkout's build/ may hold stale files
        for name in SOURCE_FILES:
            shutil.copy(ROOT / name, scratch)
        for name in SOURCE_FOLDERS:
            shutil.copytree(ROOT / name, Path(scratch, name))
        pip("wheel", scratch, "--no-build-isolation", "--wheel-dir", folder)


def pack(args: argparse.Namespace) -> None:
    if not (ROOT / "constraints.txt").is_file():
        raise Refusal("`pack` needs the project's source; run scripts/offline.py in a clone")
    present = read_present(args.have) if args.have else dict.fromkeys(TOO_LARGE)
    markers = {"python_version": args.python, "python_full_version": f"{args.python}.0"}
    markers |= {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    markers |= {"platform_machine": args.machine}
    with tempfile.TemporaryDirectory(dir=args.folder.parent, prefix=".wheels") as scratch:
        (folder := Path(scratch, "wheels")).mkdir()

        def get_wheel(name: str, limits: str) -> Path | None:
            if not wheel_of(name, folder):
                print(f"packing {name}", file=sys.stderr)
                fetch(name + limits, folder, args)
            return wheel_of(name, folder)

        build_project(folder)
        missing_wheels(present, markers, get_wheel)
        for name in TOOLS:
            get_wheel(name, "")
        shutil.copy(__file__, folder)
        folder.rename(args.folder)
    sizes = [path.stat().st_size for path in args.folder.glob("*.whl")]
    print(f"{args.folder}: {len(sizes)} wheels for Python {args.python}, {sum(sizes) / 1e6:.1f} MB")


def install(args: argparse.Namespace) -> None:
    folder = Path(__file__).resolve().parent
    installer, packaging = (wheel_of(name, folder) for name in TOOLS)
    if not (installer and packaging):
        raise Refusal(
            "found no wheels beside this script; run its copy in the folder that `pack` made"
        )
    sys.path.insert(0, str(packaging))
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    sites = [path for path in (*user_site, *site.getsitepackages()) if os.path.isdir(path)]
    present: Present = {}
    for package in metadata.distributions(path=sites):
        if "Name" in package.metadata:  # of two copies, Python imports the first
            present.setdefault(canonical(package.metadata["Name"]), package.version)
    wheels = missing_wheels(present, {}, lambda name, _: wheel_of(name, folder))
    try:
        venv.create(args.folder, symlinks=True)
        # Not --system-site-packages, which would miss those of a virtual environment.
        lines = [f"import site; site.addsitedir({path!a})\n" for path in sites]
        (args.folder / f"lib/python{PYTHON}/site-packages/host.pth").write_text("".join(lines))
        program = (args.folder.absolute() / "bin/python", installer / "pip")
        flags = ("--isolated", "--no-index", "--ignore-installed", "--no-compile")
        pip("install", *flags, *wheels, program=program, PIP_CONFIG_FILE=os.devnull)
    except BaseException:
        shutil.rmtree(args.folder, ignore_errors=True)
        raise
    print(
        f"installed {len(wheels)} packages beside torch {present['torch']}; "
        f"to use them, run: . {args.folder}/bin/activate"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True, metavar="pack | install")
    packing, installing = commands.add_parser("pack"), commands.add_parser("install")
    packing.set_defaults(run=pack)
    installing.set_defaults(run=install)
    installing.add_argument("folder", type=Path, metavar="ENV", help="a new folder")
    add = packing.add_argument
    add("folder", type=Path, help="a new folder")
    large = ", ".join(TOO_LARGE)
    add("--have", type=Path, help=f"that machine's `pip list --format freeze` (default: {large})")
    add("--python", default="3.12", choices=("3.11", "3.12"), help="its Python (default: 3.12)")
    add("--machine", default="x86_64", help="its `uname -m` (default: x86_64)")
    glibcs = [f"2.{minor}" for minor in range(17, 60)]
    add("--glibc", default="2.28", choices=glibcs, metavar="2.N", help="at least (default: 2.28)")
    args = parser.parse_args()
    try:
        if os.path.lexists(args.folder):
            raise Refusal(f"{args.folder} exists already; name a new folder")
        args.run(args)
    except (Refusal, OSError, UnicodeError, zipfile.BadZipFile) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
