"""`make demo`: prepare, train, translate and score one small capsule model, offline."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from sacrebleu.metrics import BLEU

import fairseq_caps
from fairseq_caps.corpora.toy import sentence_pairs
from fairseq_caps.errors import UsageError

PREPARE = (
    "-s en -t de --trainpref train --validpref valid --testpref test --joined-dictionary "
    "--destdir data-bin"
)
TRAIN = (
    "data-bin --arch caps_transformer_tiny --caps-routing em --encoder-layers 2 --decoder-layers 2 "
    "--encoder-embed-dim 64 --encoder-normalize-before --decoder-normalize-before --dropout 0.1 "
    "--share-all-embeddings --optimizer adam --lr 5e-3 --lr-scheduler inverse_sqrt "
    "--warmup-updates 50 --max-tokens 600 --max-epoch 8 --no-epoch-checkpoints --cpu "
    "--distributed-world-size 1 --num-workers 0 --log-format simple"
)
TRANSLATE = "data-bin --path checkpoints/checkpoint_last.pt --beam 4 --cpu"


def main() -> None:
    Path("runs").mkdir(exist_ok=True)
    folder = Path(os.path.relpath(tempfile.mkdtemp(prefix="demo-", dir="runs")))
    pairs = sentence_pairs(4200, seed=1)
    test = pairs[:100]
    for split, part in {"test": test, "valid": pairs[100:200], "train": pairs[200:]}.items():
        for lang, lines in zip(("en", "de"), zip(*part, strict=True), strict=True):
            _write_lines(folder / f"{split}.{lang}", list(lines))
    print(f"Working in {folder}, on 4,000 synthetic sentence pairs. It takes a minute or two.")

    _fairseq("preprocess", PREPARE, folder)
    _fairseq("train", TRAIN, folder)
    output = _fairseq("generate", TRANSLATE, folder)
    by_number = dict(re.findall(r"^D-(\d+)\t\S+\t(.*)$", output, re.MULTILINE))
    hypotheses = [by_number[str(number)] for number in range(len(test))]
    _write_lines(folder / "test.hyp.de", hypotheses)

    for (source, reference), hypothesis in zip(test[:3], hypotheses, strict=False):
        print(f"\n  source     {source}\n  model      {hypothesis}\n  reference  {reference}")
    bleu = BLEU()
    score = bleu.corpus_score(hypotheses, [[reference for _, reference in test]])
    print(f"\nBLEU {score.score:.1f} on {len(test)} unseen sentences ({bleu.get_signature()})")
    print("The text is synthetic, so the score says nothing about real translation.")
    print("For real text, see scripts/multi30k.sh.")


def _write_lines(path: Path, lines: list[str]) -> None:
    partial = path.with_name(f"{path.name}.part")
    partial.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    partial.replace(path)


def _fairseq(command: str, flags: str, folder: Path) -> str:
    """Run one of fairseq's commands in `folder`, and give its output, which is also its log."""
    arguments = [*flags.split(), "--user-dir", fairseq_caps.__path__[0]]
    print(f"\n$ fairseq-{command} {shlex.join(arguments)}", flush=True)
    log = folder / f"{command}.log"
    with log.open("wb") as stream:
        status = subprocess.call(
            [sys.executable, "-X", "utf8", "-m", f"fairseq_cli.{command}", *arguments],
            cwd=folder,
            stdout=stream,
            stderr=subprocess.STDOUT,
        )
    output = log.read_text(encoding="utf-8", errors="replace")
    if status:
        cause = output.strip().rpartition("\n")[2].removeprefix("error: ")
        raise UsageError(f"fairseq-{command} failed ({cause}); its log is {log}")
    return output


if __name__ == "__main__":
    main()
