#!/usr/bin/env bash
# Make a virtual environment, and install into it at the tested versions.
#
#   [PYTHON=python3.12] scripts/install.sh FOLDER WHAT...    (WHAT is passed to pip install)
set -euo pipefail
[ $# -ge 2 ] || { echo "error: usage: $0 FOLDER WHAT..." >&2; exit 2; }
venv=$1
shift
python=${PYTHON:-python3}
version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
case $version in
  3.11 | 3.12) ;;
  *)
    echo "error: $python is Python $version; set PYTHON to a 3.11 or 3.12," \
      "or use environment.yml for 3.10" >&2
    exit 1
    ;;
esac

[ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
install=("$venv/bin/python" -m pip install --constraint "$(dirname "$0")/../constraints.txt")
# On Python 3.11 fairseq compiles from source. Built in isolation, it would fetch a second torch.
"${install[@]}" torch numpy cython setuptools wheel
"${install[@]}" --no-build-isolation "$@"
