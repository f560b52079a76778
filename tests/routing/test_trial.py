import pytest
import torch
from torch import nn

from fairseq_caps.routing import Merger
from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.trial import find_fault


def fault(**members):
    plain = {"forward": lambda self, heads, query: self.projection(heads)}
    return find_fault(MergerSpec.of(type("Mine", (Merger,), plain | members), 8, 2, {}))


def halves(self, heads, query):
    return heads.new_full((*heads.shape[:-1], 2, 2), 0.5)


def starts_at_zero(self):
    self.gain = nn.Parameter(torch.zeros(1))


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"forward": lambda s, h, q: s.projection(h)[..., :4]}, "the heads' shape"),
        ({"forward": lambda s, h, q: (s.projection(h), q)}, "the heads' shape"),
        ({"forward": lambda s, h, q: s.projection(h) + q.mul_(2)}, "in place"),
        ({"forward": lambda s, h, q: s.projection(h.softmax(0))}, "other tokens"),
        ({"forward": lambda s, h, q: s.projection(h) + q.mean(1, True)}, "other tokens"),
        (
            {
                "build": starts_at_zero,
                "forward": lambda s, h, q: s.projection(h + s.gain * h.mean()),
            },
            "other tokens",
        ),
        ({"forward": lambda s, h, q: h}, "never uses self.projection"),
        ({"forward": lambda s, h, q: h.nothing}, "AttributeError"),
        ({"forward": lambda s, h: h}, "takes 2 positional arguments"),
        ({"forward": Merger.forward}, "has no forward"),
        ({"auxiliary_loss": lambda s, h, q: h.mean()}, "one number for each token"),
        ({"couplings": lambda s, h, q: h.softmax(-1)}, "must have the shape"),
        ({"couplings": lambda s, h, q: 2 * halves(s, h, q)}, "sum to 1"),
        ({"couplings": halves}, "must get its couplings from self.couplings"),
    ],
)
def test_a_broken_contract_is_named(members, cause):
    assert cause in fault(**members)


def test_sound_mergers_pass_and_no_random_number_is_used(registry, plugins):
    before = torch.get_rng_state()
    assert fault(forward=lambda s, h, q: s.projection(h + torch.randn_like(h))) is None
    assert fault(forward=lambda s, h, q: h, keeps_projection=False) is None
    for kind in registry.registered_mergers().values():
        for keep in (False, True):
            assert find_fault(MergerSpec.of(kind, 8, 2, {}, keep)) is None
    assert torch.equal(torch.get_rng_state(), before)
