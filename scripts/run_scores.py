#!/usr/bin/env python3
"""Print each training's scores as JSON, as under study/scores.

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
    summary, sets = training.summary(), {one.name: one for one in (data.valid, *data.tests)}
    found: dict[str, dict[str, float]] = {"bleu": {}, "chrf": {}, "length_ratio": {}, "loss": {}}
    for name in training.translated_sets():
        scores = score_set(run, data, sets[name], {training.system: [training]})
        result = scoring.compare_scores(scores)[training.system]
        for key in ("bleu", "chrf", "length_ratio"):
            found[key][name] = round(getattr(result, key), 3)
        if training.has_losses(name):
            bits, tokens = map(sum, zip(*training.losses(name), strict=True))
            found["loss"][name] = round(bits / tokens, 4)
    valid = data.valid.name
    return {
        "recipe": run.recipe.name,
        "system": training.system,
        "seed": training.seed,
        "updates": summary.updates,
        "parameters": summary.parameters,
        "length_penalty": training.decoding(valid).length_penalty if found["bleu"] else None,
        "valid_loss": summary.valid_loss,
        **found,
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
