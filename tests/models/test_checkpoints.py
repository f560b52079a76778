import json
import logging
from fractions import Fraction
from pathlib import Path

import pytest
import torch

from fairseq_caps.models import CapsTransformerModel
from fairseq_caps.models.checkpoints import check_resume, stored_model_args

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format1"
CAPS = "--arch caps_transformer_base"


@pytest.fixture
def resume(parse):
    """Check a checkpoint trained with some flags against a training with others."""

    def resume(stored, wanted, **changes):
        args = parse(stored)
        vars(args).update(changes)
        check_resume("c.pt", args, parse(wanted))

    return resume


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        (CAPS, f"{CAPS} --caps-positions dec6,ed6 --caps-num-output 8 --caps-em-temperature 8"),
        (CAPS, f"{CAPS} --caps-backend reference"),
        (f"{CAPS} --caps-routing uniform", f"{CAPS} --caps-routing uniform --caps-iterations 9"),
        ("--arch transformer", f"{CAPS} --caps-positions none"),
        ("--arch transformer", "--arch transformer"),
    ],
)
def test_the_same_model_in_other_words_resumes(resume, stored, wanted, caplog):
    with caplog.at_level(logging.WARNING):
        resume(stored, wanted)
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("stored", "wanted", "named"),
    [
        ("--caps-iterations 5", "", "--caps-iterations 5, not 3"),
        ("", "--caps-em-temperature 1", "--caps-em-temperature 8.0, not 1.0"),
        ("--caps-routing uniform", "--caps-routing dynamic", "--caps-routing uniform, not dynamic"),
    ],
)
def test_a_change_that_the_weights_would_hide_needs_leave(resume, stored, wanted, named, caplog):
    with pytest.raises(ValueError, match=f"{named}.*--caps-allow-change"):
        resume(f"{CAPS} {stored}", f"{CAPS} {wanted}")
    resume(f"{CAPS} {stored}", f"{CAPS} {wanted} --caps-allow-change")
    assert named in caplog.text


@pytest.mark.parametrize(
    ("stored", "wanted", "named"),
    [
        (CAPS, "--caps-routing dynamic", "--caps-routing em, not dynamic"),
        (CAPS, "--caps-positions ED5", "--caps-positions Dec6,ED6, not ED5"),
        (CAPS, "--caps-num-output 4", "--caps-num-output 8, not 4"),
        (CAPS, "--caps-ffn-dim 9", "--caps-ffn-dim 512, not 9"),
        (CAPS, "--caps-keep-out-proj", "--caps-keep-out-proj off, not on"),
        ("--arch transformer", "", "--caps-positions none, not Dec6,ED6"),
    ],
)
def test_weights_that_cannot_fit_are_refused_by_flag(resume, stored, wanted, named):
    with pytest.raises(ValueError, match=f"{named}.*do not fit"):
        resume(stored, f"{CAPS} {wanted} --caps-allow-change")


def test_a_later_format_is_refused(resume):
    with pytest.raises(ValueError, match=r"format version 3.*upgrade"):
        resume(CAPS, CAPS, caps_format_version=3)
    with pytest.raises(ValueError, match=r"format version 3.*upgrade"):
        CapsTransformerModel.from_pretrained(str(FIXTURE), caps_format_version=3)


@pytest.mark.parametrize("keep", [0, 3, 5000])
def test_a_truncated_checkpoint_is_named(tmp_path, keep):
    path = tmp_path / "cut.pt"
    path.write_bytes((FIXTURE / "model.pt").read_bytes()[:keep])
    with pytest.raises(ValueError, match=r"cut\.pt is .*not a checkpoint"):
        stored_model_args(str(path))
    with pytest.raises(ValueError, match=r"cut\.pt is .*not a checkpoint"):
        CapsTransformerModel.from_pretrained(str(tmp_path), "cut.pt")


def test_safe_loading_stays_on(tmp_path):
    torch.save({"cfg": Fraction(1, 3)}, tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"fractions\.Fraction, which torch's safe loading"):
        CapsTransformerModel.from_pretrained(str(tmp_path))


@pytest.mark.parametrize("backend", ["tuned", "reference"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_checkpoint_gives_the_scores_that_it_gave(version, backend, monkeypatch):
    folder = FIXTURE.with_name(f"format{version}")
    monkeypatch.setenv("FAIRSEQ_CAPS_BACKEND", backend)
    expected = json.loads((folder / "expected.json").read_text())
    (model,) = CapsTransformerModel.from_pretrained(str(folder)).models
    assert (model.args.caps_format_version, model.args.caps_backend) == (version, "eager")
    assert model.decoder.layers[0].self_attn.out_proj.backend == backend
    with torch.no_grad():
        logits = model(torch.tensor(expected["source"]), None, torch.tensor(expected["target"]))[0]
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), rtol=0, atol=1e-4)
