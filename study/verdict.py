#!/usr/bin/env python3
"""Rewrite the tables and plots of the verdict, from the trainings in scores/multi30k-fast.

    study/verdict.py

In a page, each table follows a comment that names it, such as `<!-- verdict.py: tests -->`. The
sentences around the tables are not rewritten, nor is the README, so read them again.
"""

import argparse
import re
import sys
from pathlib import Path

import verdict_plots
from kept_study import KeptStudy
from verdict_tables import Verdict, tables

from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.store import recipe_files

ROOT = Path(__file__).parents[1]
RECIPE = "multi30k-fast"
PAGES = ("docs/results.md", "study/verdict.md", "study/multi30k-fast.md")
PUBLISHED = {
    "WMT14 En-De, base": "wmt14-en-de-base",
    "WMT14 En-De, big": "wmt14-en-de-big",
    "NIST Zh-En, base": "nist-zh-en",
}
_MARKED_TABLE = re.compile(r"^(<!-- verdict\.py: (\S+) -->\n)(?:\n(?:\|.*\n)+)?", re.MULTILINE)


def load() -> Verdict:
    def shipped(name: str) -> Recipe:
        return recipe_files.load(recipe_files.locate(name))

    published = {title: shipped(name).published.bleu for title, name in PUBLISHED.items()}
    return Verdict(KeptStudy(shipped(RECIPE), ROOT / "study/scores" / RECIPE), published)


def with_tables(page: str, by_name: dict[str, str]) -> str:
    return _MARKED_TABLE.sub(lambda found: f"{found[1]}\n{by_name[found[2]]}\n", page)


def main() -> None:
    verdict = load()
    by_name = tables(verdict)
    for page in PAGES:
        files.write_text(ROOT / page, with_tables((ROOT / page).read_text("utf-8"), by_name))
    for name, content in verdict_plots.draw(verdict).items():
        files.write_bytes(ROOT / "docs/images" / name, content)
    study = verdict.study
    print(f"The pages now count {len(study.seeds)} of {len(study.recipe.seeds)} seeds.")
    for system, seed in study.missing:
        print(f"Still to train: --systems {system} --seeds {seed}")


if __name__ == "__main__":
    argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    ).parse_args()
    try:
        main()
    except UsageError as error:
        sys.exit(f"error: {error}")
