#!/bin/sh
# WMT14 English-German, Transformer big: stock, dynamic and EM, three seeds each.
#
#   scripts/wmt14-en-de-big.sh [--gpus 8] [--data-dir DIR] [--dry-run] [-- FLAGS FOR fairseq-train]
exec fairseq-caps run wmt14-en-de-big "$@"
