"""The trainings that `keep_statistics.py` stored, tested as the report of one run would be."""

import json
import lzma
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from keep_statistics import FORMAT_VERSION, file_name

from fairseq_caps import scoring
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags, settings
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.scoring import differences
from fairseq_caps.scoring.measure import Measure
from fairseq_caps.scoring.metrics.bleu import Bleu
from fairseq_caps.scoring.metrics.chrf import Chrf
from fairseq_caps.scoring.results import MetricResult

Kept = dict[str, Any]  # what `keep_statistics.statistics` returns

_OF_THE_MACHINE = (flags.CPU_PRECISION, "--update-freq")  # these may differ from the recipe


class KeptStudy:
    """A recipe's stored trainings. A seed counts once every system has it, so all are paired."""

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self.recipe, self.systems = recipe, list(recipe.systems)
        self.missing = [
            (system, seed)
            for seed in recipe.seeds
            for system in self.systems
            if not (folder / file_name(system, seed)).exists()
        ]
        incomplete = {seed for _, seed in self.missing}
        self.seeds = [seed for seed in recipe.seeds if seed not in incomplete]
        if not self.seeds:
            raise UsageError(f"{folder} has no seed of {recipe.name} for all of its systems")
        self.trainings = {
            system: [_read(folder, recipe, system, seed) for seed in self.seeds]
            for system in self.systems
        }

    def compare(self, systems: Sequence[str], sets: Sequence[str] = ()) -> scoring.Comparison:
        """Test BLEU and chrF against the first system's, on the endpoint unless given `sets`."""
        scores = [self._scores(name) for name in sets or self.recipe.score.endpoint]
        return scoring.compare_scores(
            scores, systems=systems, paired_seeds=self.recipe.score.paired_seeds
        )

    def compare_losses(self, systems: Sequence[str]) -> dict[str, MetricResult]:
        """Test the loss on the endpoint's sets against the first system's."""
        sets = self.recipe.score.endpoint
        losses = {
            system: [self.rows(system, name, "bits_and_tokens") for name in sets]
            for system in systems
        }
        return differences.compare_losses(losses, paired_seeds=self.recipe.score.paired_seeds)

    def rows(self, system: str, name: str, key: str) -> np.ndarray:
        """Return a system's numbers on one set, as (seeds, sentences, ...)."""
        return np.array([kept["sets"][name][key] for kept in self.trainings[system]])

    def _scores(self, name: str) -> scoring.Scores:
        trainings = (kept for seeds in self.trainings.values() for kept in seeds)
        lengths, *others = {tuple(kept["sets"][name]["source_words"]) for kept in trainings}
        if others:
            raise UsageError(f"the stored trainings did not all translate the same {name}")
        counts = {
            system: {metric: self.rows(system, name, metric.title) for metric in (Bleu, Chrf)}
            for system in self.systems
        }
        scores = scoring.Scores(counts, Measure.of(Bleu.name()))
        scores._signatures = {Bleu.name(): "stored counts", Chrf.name(): "stored counts"}
        scores._source = ["word " * length for length in lengths]  # only its length is used
        return scores


def _read(folder: Path, recipe: Recipe, system: str, seed: int) -> Kept:
    """Read one training, and refuse it unless it is the one that the recipe asks for."""
    path = folder / file_name(system, seed)
    kept = json.loads(lzma.decompress(path.read_bytes()))
    if kept["format_version"] != FORMAT_VERSION:
        raise UsageError(f"{path} has format {kept['format_version']}, not {FORMAT_VERSION}")
    if (kept["system"], kept["seed"]) != (system, seed):
        raise UsageError(f"{path} holds seed {kept['seed']} of {kept['system']}")
    wanted = flags.layered(recipe.train.flags, recipe.systems[system].flags)
    differing = settings.differing_flags(wanted, flags.read(kept["flags"], {}))
    if differing := [flag for flag in differing if flag not in _OF_THE_MACHINE]:
        raise UsageError(f"{path} differs from {recipe.name} in {', '.join(differing)}")
    return kept
