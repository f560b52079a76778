"""Whole jobs, run through fairseq's own commands."""
