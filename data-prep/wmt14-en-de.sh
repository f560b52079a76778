#!/bin/sh
# Download and prepare WMT14 English-German. --help lists the flags, and docs/data.md explains them.
#
#   data-prep/wmt14-en-de.sh --out DIR [--data-dir DIR]
exec "$(dirname "$0")/prepare.sh" wmt14-en-de "$@"
