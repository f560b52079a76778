#!/usr/bin/env python3
"""Print each training's scores as JSON, as in docs/results.json.

scripts/run_scores.py RUN_DIR [RUN_DIR ...]
"""

import json
import sys
from pathlib import Path
from typing import Any

from fairseq_caps import scoring
from fairseq_caps.corpora import Prepared
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.scores import score_set
from fairseq_caps.experiment.store.training import Training


def scores_of(run: Run, data: Prepared, training: Training) -> dict[str, Any]:
    summary, bleu = training.summary(), {}
    sets = {one.name: one for one in (data.valid, *data.tests)}
    for name in training.translated_sets():
        scores = score_set(run, data, sets[name], {training.system: [training]})
        bleu[name] = round(scoring.compare_scores(scores)[training.system].bleu, 3)
    return {
        "recipe": run.recipe.name,
        "system": training.system,
        "seed": training.seed,
        "updates": summary.updates,
        "valid_loss": summary.valid_loss,
        "bleu": bleu,
    }


def main(roots: list[str]) -> None:
    rows = []
    for root in roots:
        run = Run.open(Path(root))
        data = run.open_data()
        rows += [scores_of(run, data, training) for training in run.find_trained()]
    print("[\n" + ",\n".join(f"  {json.dumps(row)}" for row in rows) + "\n]")


if __name__ == "__main__":
    try:
        main(sys.argv[1:] or sys.exit("error: give at least one run folder"))
    except UsageError as error:
        sys.exit(f"error: {error}")
