#!/usr/bin/env python3
"""Split Tatoeba's cmn.txt (manythings.org/anki; CC BY 2.0 FR) for tatoeba.toml.

study/split_tatoeba.py cmn.txt study/tatoeba
"""

import hashlib
import sys
from pathlib import Path

from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fairseq_caps import files
from fairseq_caps.text.lines import read_lines

SIZES = {"test": 2000, "valid": 1000}  # pairs, at least; the rest is for training


def key(sentence: str) -> str:
    return "".join(filter(str.isalnum, sentence.casefold()))


def groups_of(pairs: list[list[str]]) -> list[list[list[str]]]:
    """Pairs that share a sentence on either side, but for case and punctuation, stay together."""
    ids: dict[str, int] = {}
    ends = [[ids.setdefault(key(pair[side]), len(ids)) for pair in pairs] for side in (0, 1)]
    _, labels = connected_components(coo_array(([1] * len(pairs), ends), (len(ids), len(ids))))
    groups: dict[int, list[list[str]]] = {}
    for pair, node in zip(pairs, ends[0], strict=True):
        groups.setdefault(labels[node], []).append(pair)
    return sorted(groups.values(), key=lambda group: hashlib.sha256(group[0][0].encode()).digest())


def main(source: Path, out: Path) -> None:
    splits: dict[str, list[list[str]]] = {name: [] for name in (*SIZES, "train")}
    for group in groups_of([line.split("\t")[:2] for line in read_lines(source)]):
        name = next((name for name, size in SIZES.items() if len(splits[name]) < size), "train")
        splits[name] += group
    out.mkdir(parents=True, exist_ok=True)
    for name, pairs in splits.items():
        for side, language in enumerate(("en", "zh")):
            files.write_text(out / f"{name}.{language}", "".join(f"{p[side]}\n" for p in pairs))
        print(f"{name}: {len(pairs):,} pairs")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(f"usage: {sys.argv[0]} cmn.txt FOLDER")
    main(*map(Path, sys.argv[1:]))
