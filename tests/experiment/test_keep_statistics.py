"""study/keep_statistics.py"""

import json
import lzma
import runpy
from pathlib import Path

import numpy as np
import pytest

from fairseq_caps.scoring.metrics.bleu import Bleu
from fairseq_caps.scoring.metrics.chrf import Chrf

SCRIPT = Path(__file__).parents[2] / "study/keep_statistics.py"


@pytest.mark.slow
def test_the_counts_give_the_reported_scores_and_hold_no_text(finished, tmp_path):
    runpy.run_path(str(SCRIPT))["keep"](finished.out, tmp_path / "kept")
    rows = finished.report()["comparisons"][0]["systems"]
    assert [row["name"] for row in rows] == ["stock", "em"]
    for row in rows:
        text = lzma.decompress((tmp_path / f"kept/{row['name']}-seed1.json.xz").read_bytes())
        news = json.loads(text)["sets"]["news"]
        assert Bleu.score(np.sum(news["BLEU"], axis=0)) == pytest.approx(row["bleu"])
        assert Chrf.score(np.sum(news["chrF"], axis=0)) == pytest.approx(row["chrf"])
        assert len(news["source_words"]) == len(news["bits_and_tokens"]) == 75
        assert max(finished.lines(row["name"], "news"), key=len).encode() not in text
        assert str(tmp_path).encode() not in text
