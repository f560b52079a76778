import json

import pytest

from fairseq_caps.cli import main

QUICK = "--size tiny --tokens 64 --sentences 1 --vocab-size 50 --rounds 2 --device cpu"
PLUGIN = """
import torch
from fairseq_caps.routing import Merger, register_merger

@register_merger("my-reference")
class Odd(Merger):
    def build(self):
        self.unused = torch.nn.Parameter(torch.ones(1))
        self.frozen = torch.nn.Parameter(torch.ones(1), requires_grad=False)

    def forward(self, heads, query):
        return self.frozen * self.projection(heads)

@register_merger("cut")
class Cut(Merger):
    def forward(self, heads, query):
        return heads[..., 1:]
"""


@pytest.fixture
def bench(capsys):
    def systems(flags):
        main(["bench", *f"{flags} {QUICK} --format json".split()])
        return [row["system"] for row in json.loads(capsys.readouterr().out)["results"]]

    return systems


@pytest.fixture
def odd_plugin(registry, tmp_path, monkeypatch):
    (tmp_path / "odd.py").write_text(PLUGIN)
    monkeypatch.setenv("FAIRSEQ_CAPS_PLUGINS", str(tmp_path / "odd.py"))


def test_a_plugin_is_timed_only_if_it_is_named(bench, plugins):
    flags = "--part routing --backend eager"
    assert bench(flags) == ["stock", "dynamic eager", "em eager"] * 2
    named = ["stock", "halved", "weighted", "uniform eager"]
    assert bench(f"{flags} --routing halved weighted uniform") == named * 2


def test_a_plugin_is_timed_in_whole_models(bench, plugins):
    found = bench("--part train decode --routing weighted --backend eager")
    assert found == ["stock", "weighted"] * 2


@pytest.mark.parametrize("in_bf16", [[], ["stock, bf16", "tuned, bf16"]])
def test_the_capsnet_is_timed_on_each_back_end(bench, monkeypatch, in_bf16):
    monkeypatch.setattr("fairseq_caps.bench.modules.cpu_has_bf16", lambda: bool(in_bf16))
    assert bench("--part capsnet --images 1") == ["stock", "reference", "conv2d", "tuned", *in_bf16]


def test_neither_its_name_nor_idle_weights_keep_a_merger_out(bench, odd_plugin):
    found = bench("--part routing --routing my-reference --backend reference eager")
    assert found == ["stock", "my-reference"] * 2


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "must be one of cut, .*FAIRSEQ_CAPS_PLUGINS"), ("cut", "forward must return")],
)
def test_an_unknown_or_faulty_merger_is_refused_first(bench, odd_plugin, capsys, name, message):
    with pytest.raises(SystemExit, match=f"--routing {name}: {message}"):
        bench(f"--routing em {name}")
    assert capsys.readouterr() == ("", "")


def test_a_missing_plugin_is_named(bench, registry, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRSEQ_CAPS_PLUGINS", str(tmp_path / "absent.py"))
    with pytest.raises(SystemExit, match=r"FAIRSEQ_CAPS_PLUGINS=.*absent\.py: no such file"):
        bench("--part routing")


@pytest.mark.slow
def test_tuned_blocks_are_also_timed_at_every_attention(bench):
    flags = "--part decode --routing em --backend tuned"
    assert bench(flags) == ["stock", "em tuned", "em compiled", "em tuned at all"]
    assert bench(f"{flags} --positions Enc1") == ["stock", "em tuned", "em compiled"]


def test_the_fast_update_is_timed_in_each_precision_that_the_processor_has(bench, monkeypatch):
    monkeypatch.setattr("fairseq_caps.bench.model.cpu_has_bf16", lambda: True)
    assert bench("--part update") == [
        "stock",
        "fast",
        "fast, Muon",
        "fast, bf16",
        "fast, bf16, Muon",
    ]
