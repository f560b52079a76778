"""Nothing that a checkpoint stores is run."""

import re
import sys
from pathlib import Path

import fairseq
import pytest
import torch
from fairseq import checkpoint_utils

from fairseq_caps.models.patches.safe_loading import plain_value

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format2"


@pytest.mark.parametrize(
    "settings",
    [
        {"adaptive_softmax_cutoff": "CODE"},
        {"_name": "fconv", "arch": "fconv", "encoder_layers": "CODE", "decoder_out_embed_dim": 12},
    ],
)
def test_a_setting_that_is_code_is_refused(tmp_path, settings):
    state, mark = torch.load(FIXTURE / "model.pt"), tmp_path / "ran"
    for name, value in settings.items():
        code = f"open({str(mark)!r}, 'w').close() or [8]"
        setattr(state["cfg"]["model"], name, code if value == "CODE" else value)
    torch.save(state, tmp_path / "model.pt")
    with pytest.raises(ValueError, match="is code, and only plain values are read"):
        checkpoint_utils.load_model_ensemble([str(tmp_path / "model.pt")], {"data": str(FIXTURE)})
    assert not mark.exists()


@pytest.mark.parametrize(
    "text", ["(0.9, 0.98)", "[(512, 3)] * 2 + [(8, -1)]", " {'a': 1e-3}", "1,2"]
)
def test_plain_values_are_read_as_python_reads_them(text):
    assert plain_value(text) == eval(text)


@pytest.mark.parametrize("text", ["().__class__", "[x for x in ()]", "f'{1}'", "9**9**9", "abs"])
def test_nothing_else_is(text):
    with pytest.raises(ValueError, match="is code"):
        plain_value(text)


def test_every_model_and_task_of_fairseq_that_evaluates_has_been_given_the_safe_one():
    root = Path(fairseq.__file__).parent
    paths = [
        root / "utils.py",
        *(p for sub in ("models", "tasks") for p in (root / sub).rglob("*.py")),
    ]
    evaluating = [p for p in paths if re.search(r"(?<![\w.])(?<!def )eval\(", p.read_text("utf-8"))]
    names = [".".join(p.relative_to(root.parent).with_suffix("").parts) for p in evaluating]
    assert len(names) > 5
    assert [name for name in names if sys.modules[name].eval is not plain_value] == []
