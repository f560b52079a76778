"""The pins that keep pip from installing a release that we have not checked."""

from pathlib import Path

import pytest
import tomllib
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
REQUIREMENTS = map(Requirement, PROJECT["project"]["dependencies"])
LIMITS = {requirement.name: requirement.specifier for requirement in REQUIREMENTS}


@pytest.mark.parametrize(
    "library",
    ["fairseq-fixed", "sacrebleu", "sacremoses", "sentencepiece", "subword-nmt", "torch"],
)
def test_a_library_whose_internals_we_use_has_an_upper_pin(library):
    assert any(limit.operator in ("<", "==") for limit in LIMITS[library])


def test_torchaudio_cannot_make_pip_replace_the_users_torch():
    """2.11.0 takes any torch. An earlier one may be installed already, beside its own torch."""
    releases = ["2.8.0", "2.10.0", "2.11.0", "2.11.1", "2.12.0"]
    assert list(LIMITS["torchaudio"].filter(releases)) == ["2.8.0", "2.10.0", "2.11.0"]
