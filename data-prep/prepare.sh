#!/bin/sh
# `fairseq-caps prepare`, from the active environment or else from this checkout's .venv.
for program in fairseq-caps "$(dirname "$0")/../.venv/bin/fairseq-caps"; do
  command -v "$program" > /dev/null && exec "$program" prepare "$@"
done
echo "error: fairseq-caps is not installed; README.md says how to install it" >&2
exit 1
