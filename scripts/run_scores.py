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
from fairseq_caps.experiment import folder, scan


def scores_of(run: folder.Run, data: Prepared, training: folder.Training) -> dict[str, Any]:
    summary, bleu = folder.read_json(training.summary), {}
    for name in training.translated_sets():
        scores = scan.score_set(run, data, name, {training.system: [training]})
        bleu[name] = round(scoring.compare_scores(scores)[training.system].bleu, 3)
    return {
        "recipe": run.setup.recipe.name,
        "system": training.system,
        "seed": training.seed,
        "updates": summary["updates"],
        "valid_loss": summary["valid_loss"],
        "bleu": bleu,
    }


def main(roots: list[str]) -> None:
    rows = []
    for root in roots:
        run = folder.Run.open(Path(root))
        data = Prepared(run.root / folder.DATA)
        rows += [scores_of(run, data, training) for training in run.finished(None, None)]
    print("[\n" + ",\n".join(f"  {json.dumps(row)}" for row in rows) + "\n]")


if __name__ == "__main__":
    try:
        main(sys.argv[1:] or sys.exit("error: give at least one run folder"))
    except UsageError as error:
        sys.exit(f"error: {error}")
