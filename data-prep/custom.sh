#!/bin/sh
# Prepare your own parallel text. --help lists the flags, and docs/data.md explains them.
#
#   data-prep/custom.sh --out DIR --source-lang en --target-lang de --train PREFIX --valid PREFIX
exec "$(dirname "$0")/prepare.sh" custom "$@"
