#!/bin/sh
# Prepare NIST Chinese-English from your own copies of the LDC's files. --help lists the flags, and docs/data.md explains them.
#
#   data-prep/nist-zh-en.sh --out DIR --data-dir DIR
exec "$(dirname "$0")/prepare.sh" nist-zh-en "$@"
