#!/usr/bin/env python
"""Time fairseq-caps compare against sacrebleu's paired bootstrap."""

from fairseq_caps.scoring.benchmark import main

if __name__ == "__main__":
    main()
