import pytest
import torch
import torch.nn.functional as F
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
        ({"forward": lambda s, h, q: s.projection(h.log())}, "not finite"),
        ({"forward": lambda s, h, q: s.projection(F.dropout(h))}, "random even when decoding"),
        (
            {
                "build": lambda s: setattr(s, "experts", [nn.Linear(8, 8)]),
                "forward": lambda s, h, q: s.projection(s.experts[0](h)),
            },
            "neither trained nor saved",
        ),
        (
            {
                "build": lambda s: setattr(s, "norm", nn.BatchNorm1d(8)),
                "forward": lambda s, h, q: s.projection(s.norm(h.reshape(-1, 8)).view_as(h)),
            },
            "other tokens",
        ),
        ({"forward": lambda s, h, q: s.projection(h.sigmoid().mul_(2))}, "inplace operation"),
        ({"auxiliary_loss": lambda s, h, q: h.detach().mean(-1)}, "has no gradient"),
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
    assert fault(forward=lambda s, h, q: s.projection(F.dropout(h, 0.5, s.training))) is None
    assert fault(forward=lambda s, h, q: h, keeps_projection=False) is None
    with torch.inference_mode():
        assert fault() is None
    for kind in registry.registered_mergers().values():
        for keep in (False, True):
            assert find_fault(MergerSpec.of(kind, 8, 2, {}, keep)) is None
    assert torch.equal(torch.get_rng_state(), before)
