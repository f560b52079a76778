#!/usr/bin/env python3
"""Store each training of a run as numbers alone, without its weights or translations.

    study/keep_statistics.py RUN_DIR FOLDER

A significance test needs only each sentence's counts. So a study can be trained in parts, on
several machines, and be tested as a whole with no text of its corpus: see verdict.py.
"""

import argparse
import json
import lzma
import sys
from pathlib import Path
from typing import Any

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.scores import score_set
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.inspection import stored
from fairseq_caps.text import scripts
from fairseq_caps.text.lines import read_lines

FORMAT_VERSION = 1


def file_name(system: str, seed: int) -> str:
    return f"{system}-seed{seed}.json.xz"


def set_statistics(run: Run, data: Prepared, training: Training, scored: EvalSet) -> dict[str, Any]:
    """Each list has a row for each sentence. A metric's rows are sacrebleu's statistics."""
    scores = score_set(run, data, scored, {training.system: [training]})
    name, counts = scored.name, scores._statistics(training.system)
    return {
        "length_penalty": training.decoding(name).length_penalty,
        "source_words": scripts.lengths(read_lines(scored.source))[1],
        "bits_and_tokens": training.losses(name) if training.has_losses(name) else None,
        **{metric.title: seeds[0].tolist() for metric, seeds in counts.items()},
    }


def statistics(run: Run, data: Prepared, training: Training) -> dict[str, Any]:
    translated = [one for one in (data.valid, *data.tests) if training.has_translated(one.name)]
    inspection = training.inspection / stored.RECORD
    return {
        "format_version": FORMAT_VERSION,
        "recipe": run.recipe.name,
        "system": training.system,
        "seed": training.seed,
        "flags": flags.text(training.flags),
        "launch": json.loads(training.launch_file.read_bytes()),
        "training": json.loads(training.summary_file.read_bytes()),
        "inspection": json.loads(inspection.read_bytes()) if inspection.exists() else None,
        "sets": {one.name: set_statistics(run, data, training, one) for one in translated},
    }


def keep(root: Path, folder: Path) -> None:
    run = Run.open(root)
    data = run.open_data()
    folder.mkdir(parents=True, exist_ok=True)
    for training in run.find_trained():
        path = folder / file_name(training.system, training.seed)
        files.write_bytes(path, lzma.compress(json.dumps(statistics(run, data, training)).encode()))
        print(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path, metavar="RUN_DIR")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    try:
        keep(args.run, args.folder)
    except UsageError as error:
        sys.exit(f"error: {error}")
