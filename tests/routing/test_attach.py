"""Mergers on an attention that is not fairseq's."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from fairseq_caps.routing import Merger
from fairseq_caps.routing.attach import MergerSpec, attach, record_inputs


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.output = nn.ModuleDict({"dense": nn.Linear(8, 8)})

    def forward(self, hidden, pause=lambda: None):
        pause()
        return self.output.dense(hidden.tanh())


class Gated(Merger):
    def forward(self, heads, query):
        return self.projection(heads) * query


@pytest.fixture
def attention():
    attention = Attention()
    attention.stock = copy.deepcopy(attention)
    spec = MergerSpec.of(Gated, 8, 2, {})
    attach(attention, spec, projection="output.dense", query="hidden")
    return attention


def test_it_gets_the_attentions_own_projection_and_input(attention):
    x = torch.randn(3, 8)
    for output in (attention(x), attention(hidden=x), copy.deepcopy(attention)(x)):
        assert torch.equal(output, attention.stock(x) * x)
    assert torch.equal(attention.output.dense(x.tanh(), 2 * x), attention.stock(x) * 2 * x)


def test_threads_do_not_swap_queries(attention):
    inputs, both_inside = torch.randn(2, 3, 8), threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda x: attention(x, both_inside.wait), inputs))
    torch.testing.assert_close(torch.stack(outputs), attention.stock(inputs) * inputs)


def test_inputs_are_recorded_only_meanwhile(attention):
    x = torch.randn(3, 8)
    with record_inputs({"here": attention.output.dense}) as seen:
        attention(x)
    attention(2 * x)
    assert torch.equal(seen["here"].heads, x.tanh())
    assert seen["here"].query is x
