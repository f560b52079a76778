"""Mergers on an attention that is not fairseq's."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from fairseq_caps.routing import Merger
from fairseq_caps.routing.attach import MergerSpec, attach


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.out_proj = nn.Linear(8, 8)

    def forward(self, query, pause=lambda: None):
        pause()
        return self.out_proj(query.tanh())


class Gated(Merger):
    def forward(self, heads, query):
        return self.projection(heads) * query


@pytest.fixture
def attention():
    attention = Attention()
    attention.stock = copy.deepcopy(attention)
    attach(attention, MergerSpec.of(Gated, 8, 2, {}))
    return attention


def test_it_gets_the_attentions_own_projection_and_input(attention):
    x = torch.randn(3, 8)
    for output in (attention(x), attention(query=x), copy.deepcopy(attention)(x)):
        assert torch.equal(output, attention.stock(x) * x)
    assert torch.equal(attention.out_proj(x.tanh(), 2 * x), attention.stock(x) * 2 * x)


def test_threads_do_not_swap_queries(attention):
    inputs, both_inside = torch.randn(2, 3, 8), threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda x: attention(x, both_inside.wait), inputs))
    torch.testing.assert_close(torch.stack(outputs), attention.stock(inputs) * inputs)
