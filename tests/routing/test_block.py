import copy
import math
import pickle

import pytest
import torch

from fairseq_caps.bench.modules import kept_bytes
from fairseq_caps.routing import CapsuleBlock

ROUTINGS = ["em", "dynamic", "uniform"]


@pytest.mark.parametrize("backend", ["reference", "eager"])
@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("num_output", [1, 6, 24])
@pytest.mark.parametrize("routing", ROUTINGS)
def test_every_parameter_gets_a_gradient(routing, num_output, iterations, backend):
    block = CapsuleBlock(
        24, 4, routing=routing, num_output=num_output, iterations=iterations, backend=backend
    )
    block(torch.randn(5, 24)).square().sum().backward()
    assert [name for name, p in block.named_parameters() if not p.grad.any()] == []


@pytest.mark.parametrize("routing", ROUTINGS)
def test_a_token_depends_on_no_other(routing, device):
    block = CapsuleBlock(24, 4, routing=routing, backend="eager").to(device)
    tokens = torch.randn(3, 5, 24, device=device, requires_grad=True)
    block(tokens)[1, 2].sum().backward()
    assert tokens.grad.any(-1).nonzero().tolist() == [[1, 2]]


@pytest.mark.parametrize("shape", [(24,), (0, 24), (2, 3, 4, 24)])
@pytest.mark.parametrize("backend", ["reference", "eager"])
@pytest.mark.parametrize("routing", ROUTINGS)
def test_any_leading_shape(routing, backend, shape):
    assert CapsuleBlock(24, 4, routing=routing, backend=backend)(torch.randn(shape)).shape == shape


def test_a_wrong_width_is_not_reshaped_into_more_tokens():
    with pytest.raises(ValueError, match=r"\(3, 48\).*24"):
        CapsuleBlock(24, 4)(torch.randn(3, 48))


def test_with_the_projection_kept_it_starts_as_the_projection():
    block, tokens = CapsuleBlock(24, 4, keep_out_proj=True, backend="eager"), torch.randn(5, 24)
    assert torch.equal(block(tokens), block.projection(tokens))


@pytest.mark.parametrize("routing", ROUTINGS)
def test_it_keeps_little_for_the_backward_pass_and_grows_linearly(routing):
    def kept(tokens, **options):
        batch = torch.randn(tokens, 512, requires_grad=True)
        return kept_bytes(CapsuleBlock(512, 8, **options), batch)

    tuned = kept(64, routing=routing, backend="eager")
    assert 64 * 512 * 4 < tuned <= kept(64, routing="em", backend="reference") / 5
    assert kept(640, routing=routing, backend="eager") <= 10 * tuned


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("routing", "soft"),
        ("num_output", 5),
        ("iterations", 0),
        ("ffn_dim", -1),
        ("em_temperature", 0.0),
        ("em_temperature", math.nan),
        ("backend", "fast"),
    ],
)
def test_a_wrong_option_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name}={value}: must"):
        CapsuleBlock(24, 4, **{name: value})


def test_the_environment_overrides_the_back_end(monkeypatch):
    monkeypatch.setenv("FAIRSEQ_CAPS_BACKEND", "reference")
    assert CapsuleBlock(24, 4, backend="compiled").backend == "reference"


@pytest.mark.slow
def test_it_needs_no_fairseq(fairseq):
    code = """
import sys
sys.modules["fairseq"] = None
import torch
from fairseq_caps.routing import CapsuleBlock
with torch.no_grad():
    print(tuple(CapsuleBlock(24, 4)(torch.ones(2, 24)).shape))
"""
    assert fairseq.python(code).stdout == "(2, 24)\n"


@pytest.mark.parametrize("routing", ROUTINGS)
def test_by_argument_or_by_name_it_is_one_block(routing, registry):
    named, tokens = registry.merger_named(routing)(24, 4, backend="eager"), torch.randn(5, 24)
    block = CapsuleBlock(24, 4, routing=routing, backend="eager")
    block.load_state_dict(named.state_dict())
    assert (type(block), block.settings) == (type(named), named.settings)
    for duplicate in (copy.deepcopy(block), pickle.loads(pickle.dumps(block))):
        assert torch.equal(duplicate(tokens), named(tokens))


@pytest.mark.parametrize("backend", ["reference", "eager"])
def test_a_subclass_without_a_routing_is_not_routed_as_another(backend):
    class Mine(CapsuleBlock):
        pass

    with pytest.raises(NotImplementedError, match="Mine has no"):
        Mine(24, 4, backend=backend)(torch.randn(5, 24))


def test_the_parameters_keep_the_order_that_stored_optimisers_rely_on():
    names = [name for name, _ in CapsuleBlock(24, 4, keep_out_proj=True).named_parameters()]
    layers = [
        f"{one}.{part}" for one in ("fc1", "fc2", "projection") for part in ("weight", "bias")
    ]
    assert names == ["vote_weight", "beta_a", "beta_u", *layers]


@pytest.mark.parametrize(("width", "heads"), [(128, 4), (512, 8), (1024, 16)])
def test_by_default_em_starts_neither_flat_nor_frozen(width, heads):
    torch.manual_seed(0)
    entropy = CapsuleBlock(width, heads).trace(torch.randn(32, width)).entropy()[-1].mean()
    assert 0.5 < entropy < 0.85
