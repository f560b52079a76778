#!/usr/bin/env python3
"""EM's entropy through a short training, and its validation loss, by width and temperature.

A training is stopped, and has no loss, once the entropy has been outside 0.1 to 0.9.

fairseq-caps prepare multi30k --vocab-size 4000 --out data
study/em_temperature.py data/data-bin logs > study/scores/em-temperature.json
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import fairseq_caps
from fairseq_caps.experiment.backends.fairseq.logs import TrainingLog

SHARED = """
--task fast_translation --arch caps_transformer_tiny --share-all-embeddings --dropout 0.1
--criterion label_smoothed_cross_entropy --label-smoothing 0.1 --adam-betas (0.9,0.98)
--lr-scheduler inverse_sqrt --warmup-updates 50 --required-batch-size-multiple 1 --num-workers 0
--no-save --validate-interval 1000 --log-interval 20 --log-format json --cpu
"""
PRE_NORM = "--encoder-normalize-before --decoder-normalize-before"
# Width, heads, layers a stack, temperatures, and the training. The wide ones are post-norm and
# take Adam, as in the WMT14 recipes.
MODELS = [
    (512, 8, 1, (8, 11.3, 16), "--optimizer adam --lr 7e-4 --max-tokens 512 --max-update 301"),
    (1024, 16, 1, (8, 11.3), "--optimizer adam --lr 5e-4 --max-tokens 256 --max-update 201"),
    (
        128,
        4,
        2,
        (5.66, 8, 32),
        f"{PRE_NORM} --optimizer muon --lr 0.01 --max-tokens 1536 --max-update 601",
    ),
]


def is_settled(log: TrainingLog) -> bool:
    log.catch_up()
    readings = [reading for curve in log.entropy.values() for reading in curve.values()]
    return log.finished or not all(0.1 <= reading <= 0.9 for reading in readings)


def train(data_bin: str, flags: str, path: Path) -> None:
    command = ["fairseq-train", data_bin, "--user-dir", fairseq_caps.__path__[0], *flags.split()]
    with (
        open(path, "w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as child,
    ):
        log = TrainingLog(path)
        while child.poll() is None and not is_settled(log):
            time.sleep(1)
        child.terminate()
    if not is_settled(log):
        sys.exit(f"error: the training failed; see {path}")


def main(data_bin: str, logs: Path) -> None:
    logs.mkdir(exist_ok=True)
    rows = []
    for width, heads, layers, temperatures, training in MODELS:
        sizes = f"--encoder-embed-dim {width} --encoder-ffn-embed-dim {width}"
        for stack in ("encoder", "decoder"):
            sizes += f" --{stack}-layers {layers} --{stack}-attention-heads {heads}"
        for temperature in temperatures:
            path = logs / f"width{width}-T{temperature}.log"
            flags = f"{SHARED} {sizes} {training} --caps-em-temperature {temperature}"
            if not is_settled(TrainingLog(path)):
                train(data_bin, flags, path)
            log = TrainingLog(path)
            entropy = {position: [*curve.values()] for position, curve in log.entropy.items()}
            row = {
                "width": width,
                "temperature": temperature,
                "valid_loss": log.valid[max(log.valid)] if log.finished else None,
            }
            rows.append(json.dumps(row | {"entropy": entropy}))
    print("[\n  " + ",\n  ".join(rows) + "\n]")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("error: give a data-bin, and a folder for the logs")
    main(sys.argv[1], Path(sys.argv[2]))
