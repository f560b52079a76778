import contextlib
import importlib
import io
import json
import math
import random
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from fairseq_caps.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:t5_small")  # of the tiny test set
WORDS = [f"w{number}" for number in range(12)]


@pytest.fixture(scope="module")
def scripts():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "scripts")
        return importlib.import_module("t5_small"), importlib.import_module("t5_heads")


@pytest.fixture(scope="module")
def finished(scripts, tmp_path_factory):
    """A tiny random T5 learns to copy. Gives the folder, the arguments and what was printed."""
    root = tmp_path_factory.mktemp("t5")
    vocabulary = {word: index for index, word in enumerate(["<pad>", "</s>", "<unk>", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    tokenizer.save_pretrained(root / "model")
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 2, "num_heads": 4}
    config = transformers.T5Config(vocab_size=len(vocabulary), decoder_start_token_id=0, **sizes)
    torch.manual_seed(0)
    transformers.T5ForConditionalGeneration(config).save_pretrained(root / "model")
    chance = random.Random(0)
    lines = [" ".join(chance.choices(WORDS, k=chance.randint(2, 6))) for _ in range(40)]
    for language in "en", "de":
        (root / f"text.{language}").write_text("\n".join(lines) + "\n")
    argv = [str(root / "out"), "--model", str(root / "model"), "--routing", "dynamic"]
    argv += [word for name in ("train", "valid", "test") for word in (f"--{name}", f"{root}/text")]
    argv += ["--updates", "4", "--batch-size", "8", "--seeds", "2", "--rates", "1e-9", "1e-2"]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        scripts[0].main(argv)
    return root / "out", argv, printed.getvalue()


@pytest.mark.slow
def test_each_system_gets_its_best_rate_and_as_many_weights(finished):
    folder, _, printed = finished
    sizes = {}
    for system in "dynamic", "uniform", "lora":
        losses = json.loads((folder / f"{system}-rates.json").read_text())
        assert losses["0.01"] < losses["1e-09"]
        (line,) = (line for line in printed.splitlines() if line.startswith(f"{system}: "))
        assert line.endswith("rate 0.01")
        sizes[system] = int(line.split()[1].replace(",", ""))
        assert (folder / f"{system}-seed2.de").read_text().count("\n") == 40
    assert sizes["dynamic"] == sizes["uniform"] == pytest.approx(sizes["lora"], abs=128)


@pytest.mark.slow
def test_a_lost_training_is_made_again_alike_but_not_with_other_settings(scripts, finished, capsys):
    folder, argv, printed = finished
    other, lost = (folder / f"dynamic-seed{seed}/caps_model.safetensors" for seed in (1, 2))
    before = lost.read_bytes()
    lost.unlink()
    (folder / "dynamic-seed2.de").unlink()
    scripts[0].main(argv)
    assert lost.read_bytes() == before != other.read_bytes()
    assert capsys.readouterr().out == printed
    with pytest.raises(UsageError, match="made with another beam"):
        scripts[0].main([*argv, "--beam", "2"])


@pytest.mark.slow
def test_heads_are_measured_at_every_attention_and_for_every_seed(scripts, finished):
    found = scripts[1].measure(finished[0])
    assert set(found["cka"]) == {f"{kind}{n}" for kind in ("Enc", "Dec", "ED") for n in (1, 2)}
    assert [len(set(costs)) for costs in found["pruning_costs"].values()] == [4, 4]
    tested = {(one["adapter"][-1], one["position"]) for one in found["tests"]}
    assert tested == {(seed, position) for seed in "12" for position in ("Dec2", "ED2")}


def test_couplings_that_follow_the_heads_have_the_least_p(scripts):
    couplings = np.random.default_rng(0).dirichlet(np.ones(3), (1, 5))
    alike, costs = couplings[0] @ couplings[0].T, -couplings[0].max(1)
    least = 2 / math.factorial(5)
    assert scripts[1].grouping(couplings, alike) == pytest.approx({"spearman": 1, "p": least})
    assert scripts[1].prediction(couplings, costs) == pytest.approx({"spearman": -1, "p": least})
