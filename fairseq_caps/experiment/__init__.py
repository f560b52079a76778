"""Recipes, runs and their reports. Importing it loads neither torch nor fairseq."""

from fairseq_caps.experiment.translator import Translator

__all__ = ["Translator"]
