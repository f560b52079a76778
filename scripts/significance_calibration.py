#!/usr/bin/env python
"""Simulate the significance tests, and print the calibration table of docs/scoring.md."""

from fairseq_caps.scoring.calibration import main

if __name__ == "__main__":
    main()
