import copy
import functools
from types import SimpleNamespace

import pytest
import torch
from fairseq import options
from fairseq.dataclass import utils as dataclass_utils
from fairseq.models import build_model

from fairseq_caps.models import dictionaries

_hydra_compose = dataclass_utils.compose


@functools.cache
def _compose(name, overrides, **options):
    return _hydra_compose(name, overrides=list(overrides), **options)


@pytest.fixture(autouse=True)
def _compose_once(monkeypatch):
    """Hydra takes half a second for a command line, and most differ only in the model's flags."""

    def compose(name, overrides, **options):
        return copy.deepcopy(_compose(name, tuple(overrides), **options))

    monkeypatch.setattr(dataclass_utils, "compose", compose)


@pytest.fixture(scope="session")
def parse():
    def parse(flags):
        words = flags.split() if isinstance(flags, str) else flags
        return options.parse_args_and_arch(options.get_training_parser(), ["data", *words])

    return parse


@pytest.fixture(scope="session")
def build(parse):
    """A model from a fairseq-train command line, with a vocabulary of 40, in eval mode."""
    dictionary = dictionaries.placeholder(40)
    task = SimpleNamespace(source_dictionary=dictionary, target_dictionary=dictionary)

    def build(flags, *, as_command=False):
        args = parse(flags)
        if as_command:  # the slow step that fairseq-train takes between parsing and building
            args = dataclass_utils.convert_namespace_to_omegaconf(args).model
        torch.manual_seed(0)
        return build_model(args, task).eval()

    return build


@pytest.fixture
def small(build, fairseq):
    """A small capsule model, on the path that needs no compiling."""
    base = f"--arch caps_transformer_base --caps-backend eager {fairseq.small}"
    return lambda flags="": build(f"{base} {flags}")


@pytest.fixture
def batch():
    """Source, lengths and previous target words, padded as fairseq pads them."""
    generator = torch.Generator().manual_seed(0)
    source, target = (torch.randint(4, 40, (3, size), generator=generator) for size in (7, 5))
    source[2, :3] = target[2, 3:] = 1
    return source, torch.tensor([7, 7, 4]), target
