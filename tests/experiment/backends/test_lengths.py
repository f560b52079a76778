import json

import pytest

from fairseq_caps.experiment import Translator

pytestmark = pytest.mark.slow


def lengthen(path, line):
    lines = path.read_text("utf-8").splitlines()
    lines[line - 1] = " ".join(lines[:12])
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return lines


def test_a_long_sentence_is_translated_as_translate_does(lab, capsys):
    sources = lengthen(lab.root / "text/news.en", 5)
    lengthen(lab.root / "text/news.de", 9)  # fairseq refuses a set for a reference too
    lengthen(lab.root / "text/dev.en", 2)
    lab.edit("--max-source-positions 96", "--max-source-positions 96 --max-target-positions 120")
    lab.edit("[score]", "length_penalties = [0.5, 1]\n[score]")
    lab.edit('"--caps-routing em"', '"--caps-routing em --max-target-positions 2000"')
    lab.run("--", "--max-update", "30")
    said = capsys.readouterr().err
    assert said.index("pair(s) of news are longer than") < said.index("trainings to do")
    with pytest.warns(UserWarning, match="in pieces"):
        assert lab.lines("em", "news") == Translator(lab.out, system="em").translate(sources)
    losses = json.loads((lab.training("stock") / "translations/news.loss.json").read_text())
    assert [at for at, (_, tokens) in enumerate(losses["sentences"], 1) if not tokens] == [5, 9]
    report = lab.report()
    assert [one["too_long"] for one in report["losses"]] == [1, 2]
    warnings = "\n".join(report["warnings"])
    assert "1 sentence(s) of news were too long for the model" in warnings
    assert "the first is line 5" in warnings
    assert "Training left out" not in warnings


def test_what_would_fail_later_is_found_before_training(lab):
    lab.edit("--beam 2", "--beam 2 --sampling-topk 3")
    assert "--sampling-topk requires --sampling" in lab.refused()
    lab.edit(" --sampling-topk 3", "")
    assert "every pair of dev is too long" in lab.refused("--", "--max-source-positions", "2")
    lengthen(lab.root / "text/dev.de", 2)
    assert "add -- --max-tokens-valid" in lab.refused()
