#!/usr/bin/env python
"""`fairseq-caps compare`, as a script: significance.py BASELINE SYSTEM --ref REF"""

import sys

from fairseq_caps.cli import main

if __name__ == "__main__":
    main(["compare", *sys.argv[1:]])
