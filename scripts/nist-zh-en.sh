#!/bin/sh
# NIST Chinese-English, from your own LDC files: stock, dynamic and EM, three seeds each.
#
#   scripts/nist-zh-en.sh --data-dir LDC [--gpus 8] [--dry-run] [-- FLAGS FOR fairseq-train]
exec fairseq-caps run nist-zh-en "$@"
