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
SOURCE = ("pyproject.toml", "setup.py", "README.md", "LICENSE", "fairseq_caps", "vision")
USUAL = ("torch", "numpy", "scipy", "scikit-learn", "matplotlib", "pillow")  # too large to pack
UNUSED = "torchaudio"  # fairseq asks for it, and imports it only for speech
TOOLS = ("pip", "packaging")  # with which `install` works, straight from their wheels
PYTHON = "{}.{}".format(*sys.version_info)

Present = dict[str, str | None]  # versions by name; None if it is not known


class Refusal(Exception):
    pass


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def wheel_of(name: str, folder: Path) -> Path | None:
    found = (path for path in folder.glob("*.whl") if canonical(path.name.split("-")[0]) == name)
    return next(found, None)


def about(wheel: Path) -> email.message.Message:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
        return email.message_from_bytes(archive.read(name))


def lacking(
    present: Present, markers: dict[str, str], get: Callable[[str, str], Path | None]
) -> list[Path]:
    """The wheels that the project needs beside `present`. `get` takes a name and its limits.

    Not pip's resolver, which would fetch a torch, and judge all that the machine has installed.
    """
    from packaging.requirements import Requirement

    wheels: dict[str, Path] = {}
    asked, seen, missing = [Requirement(PROJECT)], set(), []
    for wanted in asked:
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
        wheel = wheels.get(name) or get(name, str(limits))
        if not wheel or not limits.contains(about(wheel)["Version"], prereleases=True):
            missing.append(f"{name}{limits}")
            continue
        wheels[name] = wheel
        for need in map(Requirement, about(wheel).get_all("Requires-Dist", [])):
            cases = ({**markers, "extra": extra} for extra in ("", *wanted.extras))
            if not need.marker or any(map(need.marker.evaluate, cases)):
                asked.append(need)
    if missing:
        raise Refusal(f"no wheel fits {', '.join(missing)}; see --have and --python of `pack`")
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
            is_alike = (args.python, args.machine) == (PYTHON, platform.machine())
            if not (is_alike or built.name.endswith("-none-any.whl")):
                raise Refusal(
                    f"{wanted} must be compiled; pack with Python {args.python} on {args.machine}"
                ) from unavailable
            shutil.move(built, folder)


def build_project(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:  # a checkout's build/ may hold stale files
        for name in SOURCE:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                ROOT / name, Path(scratch, name)
            )
        pip("wheel", scratch, "--no-build-isolation", "--wheel-dir", folder)


def pack(args: argparse.Namespace) -> None:
    if not (ROOT / "constraints.txt").is_file():
        raise Refusal("pack with the scripts/offline.py of a checkout")
    present = read_present(args.have) if args.have else dict.fromkeys(USUAL)
    markers = {"python_version": args.python, "python_full_version": f"{args.python}.0"}
    markers |= {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    markers |= {"platform_machine": args.machine}
    with tempfile.TemporaryDirectory(dir=args.folder.parent, prefix=".wheels") as scratch:
        (folder := Path(scratch, "wheels")).mkdir()

        def get(name: str, limits: str) -> Path | None:
            if not wheel_of(name, folder):
                print(f"packing {name}", file=sys.stderr)
                fetch(name + limits, folder, args)
            return wheel_of(name, folder)

        build_project(folder)
        lacking(present, markers, get)
        for name in TOOLS:
            get(name, "")
        shutil.copy(__file__, folder)
        folder.rename(args.folder)
    sizes = [path.stat().st_size for path in args.folder.glob("*.whl")]
    print(f"{args.folder}: {len(sizes)} wheels for Python {args.python}, {sum(sizes) / 1e6:.1f} MB")


def install(args: argparse.Namespace) -> None:
    folder = Path(__file__).resolve().parent
    installer, packaging = (wheel_of(name, folder) for name in TOOLS)
    if not (installer and packaging):
        raise Refusal("install with the offline.py in the folder that `pack` made")
    sys.path.insert(0, str(packaging))
    places = [*[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE), *site.getsitepackages()]
    places = [place for place in places if os.path.isdir(place)]
    found = [one for one in metadata.distributions(path=places) if "Name" in one.metadata]
    present: Present = {canonical(one.metadata["Name"]): one.version for one in reversed(found)}
    wheels = lacking(present, {}, lambda name, _: wheel_of(name, folder))
    try:
        venv.create(args.folder, symlinks=True)
        # Not --system-site-packages, which would miss those of a virtual environment.
        lines = [f"import site; site.addsitedir({place!a})\n" for place in places]
        (args.folder / f"lib/python{PYTHON}/site-packages/host.pth").write_text("".join(lines))
        program = (args.folder.absolute() / "bin/python", installer / "pip")
        flags = ("--isolated", "--no-index", "--ignore-installed", "--no-compile")
        pip("install", *flags, *wheels, program=program, PIP_CONFIG_FILE=os.devnull)
    except BaseException:
        shutil.rmtree(args.folder, ignore_errors=True)
        raise
    print(
        f"{len(wheels)} packages beside torch {present['torch']}; now: . {args.folder}/bin/activate"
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
    usual = ", ".join(USUAL)
    add("--have", type=Path, help=f"that machine's `pip list --format freeze` (default: {usual})")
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
