#!/usr/bin/env python3
"""How alike a T5's heads are, and whether trained couplings follow their likeness or their worth.

scripts/t5_heads.py FOLDER_OF_T5_SMALL_PY > heads.json
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from scipy import stats
from t5_small import RECORD, Study

from fairseq_caps import pretrained
from fairseq_caps.errors import UsageError

_PROJECTIONS = {"Dec": "layer.0.SelfAttention.o", "ED": "layer.1.EncDecAttention.o"}


def head_similarity(study: Study) -> dict[str, Any]:
    """Measure the stock model's CKA between heads, at every attention."""
    model = pretrained.attach(study.base(), "uniform", "all")
    batches = [batch for _, batch in study.in_order_of_length(study.valid)]
    for batch in batches:  # with labels, each position would cost a further pass
        labels = batch.pop("labels")
        batch["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(labels)
        batch["decoder_attention_mask"] = labels.ge(0).long()
    positions = pretrained.inspect(model, batches)["positions"]
    return {position: measures["cka"]["heads"] for position, measures in positions.items()}


@torch.no_grad()
def pruning_costs(study: Study, position: str) -> list[float]:
    """Prune each head of a decoder attention in turn, and measure the rise in bits a token."""
    model, kind = study.base(), position.rstrip("0123456789")
    block = model.decoder.block[int(position.removeprefix(kind)) - 1]
    weight = block.get_submodule(_PROJECTIONS[kind]).weight
    original, stock_loss, costs = weight.clone(), study.valid_loss(model), []
    for columns in weight.split(model.config.d_kv, dim=1):
        columns.zero_()
        costs.append(study.valid_loss(model) - stock_loss)
        weight.copy_(original)
    return costs


@torch.no_grad()
def couplings_of(study: Study, adapter: Path) -> dict[str, np.ndarray]:
    """Record the couplings `(tokens, heads, capsules)` on the validation set, by position."""
    model, pieces = pretrained.load(study.base(), adapter), defaultdict(list)
    for _, batch in study.in_order_of_length(study.valid):
        with pretrained.record_couplings(model) as recorded:
            model(**batch)
        for position, couplings in recorded.items():
            pieces[position].append(couplings[batch["labels"].ge(0)])
    return {position: torch.cat(pieces[position]).double().numpy() for position in pieces}


def grouping(couplings: np.ndarray, cka: np.ndarray) -> dict[str, float]:
    """Test whether similar heads go to the same capsules: by Mantel, since pairs are dependent."""
    together = np.einsum("tic,tjc->ij", couplings, couplings) / len(couplings)
    pairs = np.triu_indices(len(cka), 1)
    ranks = np.zeros_like(together)
    ranks[pairs] = stats.rankdata(together[pairs])
    ranks, others = ranks + ranks.T, stats.rankdata(cka[pairs])
    return _permutation_test(len(cka), lambda order: (ranks[np.ix_(order, order)][pairs], others))


def prediction(couplings: np.ndarray, costs: list[float]) -> dict[str, float]:
    """Test whether a head's largest coupling predicts the cost of pruning it. All sum to one."""
    sharpness, others = stats.rankdata(couplings.max(2).mean(0)), stats.rankdata(costs)
    return _permutation_test(len(costs), lambda order: (sharpness[order], others))


def _permutation_test(heads: int, ranks: Any) -> dict[str, float]:
    """Compute Spearman's correlation, and its two-sided p when the heads are shuffled."""
    test = stats.permutation_test(
        [np.arange(heads)],
        lambda order: np.corrcoef(*ranks(order.astype(int)))[0, 1],
        permutation_type="pairings",
        rng=0,
    )
    return {"spearman": float(test.statistic), "p": float(test.pvalue)}


def measure(folder: Path) -> dict[str, Any]:
    settings = argparse.Namespace(**json.loads((folder / RECORD).read_text()))
    transformers.logging.disable_progress_bar()
    study = Study(folder, settings)
    finished = sorted(folder.glob(f"{settings.routing}-seed*.de"))
    if not finished:
        raise UsageError(f"{folder} has no finished training with {settings.routing}")
    cka, costs, tests = head_similarity(study), {}, []
    for path in finished:
        for position, couplings in couplings_of(study, path.with_suffix("")).items():
            if position not in costs:
                costs[position] = pruning_costs(study, position)
            tests.append(
                {
                    "adapter": path.stem,
                    "position": position,
                    "largest_coupling": couplings.max(2).mean(0).tolist(),
                    "grouping": grouping(couplings, np.array(cka[position]["matrix"])),
                    "pruning": prediction(couplings, costs[position]),
                }
            )
    return {"format_version": 1, "cka": cka, "pruning_costs": costs, "tests": tests}


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} FOLDER")
    try:
        print(json.dumps(measure(Path(sys.argv[1])), indent=1))
    except (UsageError, OSError) as error:
        sys.exit(f"error: {error}")
