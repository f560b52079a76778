"""A scan's rules: the choice sees the validation set alone, and only the winner is tested."""

from collections.abc import Mapping

from fairseq_caps.experiment.spec.recipe import Recipe


def is_candidate(recipe: Recipe, system: str) -> bool:
    return recipe.scan and system != recipe.baseline


def best_candidate(recipe: Recipe, merits: Mapping[str, float]) -> str | None:
    """By its merit on the validation set; the earlier on a tie. None if there is no scan."""
    candidates = [system for system in merits if is_candidate(recipe, system)]
    return max(candidates, key=merits.__getitem__, default=None)


def is_tested(recipe: Recipe, system: str, winner: str | None) -> bool:
    """Whether a system translates the test sets. In a scan, none does until there is a winner."""
    return not recipe.scan or (winner is not None and system in (recipe.baseline, winner))
