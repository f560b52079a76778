#!/bin/sh
# Download and prepare Multi30k English-German. --help lists the flags, and docs/data.md explains them.
#
#   data-prep/multi30k.sh --out DIR [--data-dir DIR] [--lowercase]
exec "$(dirname "$0")/prepare.sh" multi30k "$@"
