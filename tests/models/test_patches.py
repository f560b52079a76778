import json
import pickle
import re
import sys
from argparse import Namespace

import numpy as np
import pytest
import torch
from fairseq import options
from fairseq.data import data_utils
from fairseq.dataclass.configs import EMAConfig
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.distributed import utils as distributed_utils
from fairseq.models.ema import EMA
from fairseq.optim import FP16Optimizer

import fairseq_caps.models
from fairseq_caps.errors import UsageError


@pytest.mark.parametrize("vectorised", [False, True])
@pytest.mark.parametrize("count", [0, 1, 5, 8, 10, 16, 101])
def test_batches_hold_every_sentence_once_and_keep_their_limits(count, vectorised):
    rng = np.random.default_rng(count)
    sizes = rng.integers(1, 30, count)
    order = sizes.argsort()
    for max_tokens, max_sentences in [(100, None), (10_000, None), (None, 12), (300, 16)]:
        batches = data_utils.batch_by_size(
            iter(order),
            sizes.__getitem__,
            num_tokens_vec=sizes[order] if vectorised else None,
            max_tokens=max_tokens,
            max_sentences=max_sentences,
            required_batch_size_multiple=8,
        )
        assert [index for batch in batches for index in batch] == list(order)
        for batch in batches:
            assert len(batch) <= (max_sentences or count)
            assert max_tokens is None or len(batch) * sizes[batch].max() <= max_tokens


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["transformer", "caps_transformer_tiny --caps-backend eager"])
def test_no_command_drops_a_sentence(fairseq, data_bin, tmp_path, arch):
    # With room for a whole split in one batch, the remainder after the eights is the last batch.
    model = (f"--arch {arch}", fairseq.small, fairseq.training, "--max-tokens 4000 --max-epoch 1")
    flags = "--valid-subset valid,valid1 --log-interval 1 --save-dir ."
    output = fairseq("train", data_bin, *model, flags, cwd=tmp_path).stdout
    steps = [json.loads(line) for line in re.findall(r"train_inner \| (\{.*\})", output)]
    assert sum(float(step["bsz"]) for step in steps) == 101
    # Validation reports the mean batch: 13 sentences as 8 and 5, and then 3.
    assert re.findall(r'"valid1?_bsz": "(.*?)"', output) == ["6.5", "3"]

    for subset, count in (("test", 10), ("test1", 5)):
        flags = f"--path checkpoint1.pt --gen-subset {subset} --max-len-b 3 --cpu"
        output = fairseq("generate", data_bin, flags, cwd=tmp_path).stdout
        assert sorted(map(int, re.findall(r"^D-(\d+)", output, re.MULTILINE))) == list(range(count))

    hub = fairseq_caps.models.CapsTransformerModel.from_pretrained(
        str(tmp_path), "checkpoint1.pt", str(data_bin)
    )
    for count in (3, 10):
        assert len(hub.translate(["the dog sees the cat"] * count, max_len_b=3)) == count


@pytest.mark.slow
def test_no_sentence_is_dropped_without_a_user_dir_either(fairseq, data_bin, tmp_path):
    flags = f"--arch transformer {fairseq.small} {fairseq.training} --max-tokens 4000 --max-epoch 1"
    argv = [sys.executable, "-m", "fairseq_cli.train", str(data_bin), *flags.split()]
    output = fairseq.run(argv, cwd=tmp_path).stdout
    assert re.findall(r'"valid_bsz": "(.*?)"', output) == ["6.5"]
    assert re.findall(r'"train_bsz": "(.*?)"', output) == ["50.5"]


@pytest.mark.slow
def test_a_rank_in_a_new_process_gets_the_plugin(fairseq, tmp_path):
    cfg = convert_namespace_to_omegaconf(Namespace())
    cfg.distributed_training.distributed_init_method = "tcp://127.0.0.1:1"

    def spawn(fn, args, **_):
        (tmp_path / "main").write_bytes(pickle.dumps(args[0]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.multiprocessing, "spawn", spawn)
        distributed_utils.call_main(cfg, print)
    code = "import pickle, sys; pickle.load(open('main', 'rb')); print(*sys.modules)"
    modules = fairseq.python(code, cwd=tmp_path, forked=True).stdout
    assert "fairseq_caps.models.patches.batches" in modules


@pytest.mark.parametrize(
    ("flags", "limit"), [("", (2, 200)), ("--max-len-b 9", (0, 9)), ("--max-len-a 1", (1, 200))]
)
def test_the_limit_follows_the_source_unless_a_flag_sets_it(flags, limit):
    args = options.parse_args_and_arch(options.get_generation_parser(), ["data", *flags.split()])
    assert (args.max_len_a, args.max_len_b) == limit


def test_numpy_values_load_safely_after_another_library_has_withdrawn_them(tmp_path):
    torch.save([np.arange(3), np.float64(0.5), np.zeros(2, np.float32)], tmp_path / "a.pt")
    # As transformers' Trainer does when it resumes. Leaving the block takes them off torch's list.
    with torch.serialization.safe_globals([np.ndarray, np.dtype, type(np.dtype(np.float32))]):
        pass
    loaded = torch.load(tmp_path / "a.pt", weights_only=True)
    assert [value.tolist() for value in loaded] == [[0, 1, 2], 0.5, [0, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        # The package first, and then --user-dir by another path to the same folder.
        "import fairseq_caps.routing, fairseq; fairseq.utils.import_user_module(by_link)",
        "import fairseq_caps.models, fairseq; fairseq.utils.import_user_module(by_link)",
        "import fairseq, fairseq_caps.routing, fairseq_caps.models",
    ],
)
def test_everything_registers_whatever_was_imported_before(fairseq, tmp_path, code):
    (tmp_path / "link").mkdir()
    (tmp_path / "link" / "fairseq_caps").symlink_to(fairseq.user_dir)
    program = f"""
from argparse import Namespace
by_link = Namespace(user_dir="link/fairseq_caps")
{code}
print(*sorted(name for name in fairseq.models.ARCH_MODEL_REGISTRY if "caps" in name))
"""
    forked = code.startswith("import fairseq,")  # a fork has fairseq imported already
    last = fairseq.python(program, cwd=tmp_path, forked=forked).stdout.splitlines()[-1]
    assert last == "caps_transformer_base caps_transformer_big caps_transformer_tiny"


@pytest.mark.slow
def test_importing_the_plugin_leaves_logging_alone(fairseq):
    code = "import logging, fairseq_caps.models; print(logging.root.level, logging.root.handlers)"
    done = fairseq.python(code)
    assert (done.stdout, done.stderr) == ("30 []\n", "")


def test_bf16_is_not_tpu_mode_and_does_not_go_with_amp(parse):
    for flag in ("--bf16", "--memory-efficient-bf16"):
        cfg = convert_namespace_to_omegaconf(parse(f"--arch transformer --optimizer adam {flag}"))
        assert cfg.common.bf16
        assert not any([cfg.common.tpu, cfg.distributed_training.tpu, cfg.optimizer.tpu])
    with pytest.raises(UsageError, match="--bf16 cannot go with --amp"):
        convert_namespace_to_omegaconf(parse("--arch transformer --bf16 --amp"))


def test_under_bf16_a_fused_optimiser_gets_each_updates_own_scale(parse):
    cfg = convert_namespace_to_omegaconf(parse("--arch transformer --optimizer adam --bf16"))
    weight = torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
    optimizer, scales = FP16Optimizer.build_optimizer(cfg, [weight]), []
    optimizer.optimizer.supports_step_with_scale = True  # as apex's has it
    optimizer.optimizer.step = lambda _, scale, **__: scales.append(scale)
    for _ in range(3):
        optimizer.zero_grad()
        optimizer.backward(weight.sum())
        optimizer.multiply_grads(1 / 8)
        optimizer.step()
    assert scales == [8, 8, 8]


@pytest.mark.parametrize("fp32", [False, True])
def test_the_ema_of_an_unchanged_pre_norm_model_is_that_model(build, fairseq, batch, fp32):
    pre_norm = "--encoder-normalize-before --decoder-normalize-before"
    model = build(f"--arch transformer {fairseq.small} {pre_norm}")
    ema = EMA(model, EMAConfig(store_ema=True, ema_fp32=fp32))
    ema.step(model, 1)
    torch.testing.assert_close(ema.get_model()(*batch)[0], model(*batch)[0])
