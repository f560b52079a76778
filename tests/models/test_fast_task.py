"""`--task fast_translation` and `--optimizer muon`, in fairseq's trainer."""

import copy
import functools

import pytest
import torch
from fairseq import tasks
from fairseq.data import LanguagePairDataset
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from fairseq_caps.models import dictionaries, fast_task
from fairseq_caps.models.fast_modules import FastDropout
from fairseq_caps.routing.registry import built_in_mergers

FAST = "--task fast_translation --cpu-precision fp32"
SHARED = (
    "--arch caps_transformer_tiny --caps-backend eager --dropout 0 --cpu --lr 0.01 "
    "--criterion label_smoothed_cross_entropy --label-smoothing 0.1 --distributed-world-size 1"
)


@pytest.fixture
def dictionary():
    return dictionaries.placeholder(40)


@pytest.fixture
def sample(dictionary):
    generator = torch.Generator().manual_seed(0)
    sides = []
    for sizes in ([7, 4, 6], [3, 8, 5]):
        lines = [torch.randint(4, 40, (size,), generator=generator) for size in sizes]
        sides += [lines, sizes, dictionary]
    dataset = LanguagePairDataset(*sides)
    return dataset.collater([dataset[index] for index in range(3)])


@pytest.fixture
def trainer(parse, fairseq, dictionary):
    def build(flags):
        args = parse(f"{SHARED} {fairseq.small} --optimizer muon {flags}")
        cfg = convert_namespace_to_omegaconf(args)
        task = tasks.get_task(args.task)(copy.deepcopy(cfg.task), dictionary, dictionary)
        torch.manual_seed(0)
        return Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))

    return build


def save(trainer, path):
    trainer.consolidate_optimizer()
    trainer.save_checkpoint(path, {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}})


def step(trainer, sample):
    logged = trainer.train_step([sample])
    grads = [one.grad.flatten() for one in trainer.get_model().parameters() if one.requires_grad]
    return [float(logged[key]) for key in ("loss", "nll_loss")], torch.cat(grads)


@pytest.mark.parametrize(
    ("flags", "is_fused"),
    [
        ("--caps-positions none --share-all-embeddings", True),
        ("--caps-positions all --sentence-avg --left-pad-target", True),
        ("--caps-reconstruction-weight 1 --caps-disagreement-weight 1", True),
        ("--caps-freeze-base", True),
        ("--report-accuracy", False),
        ("--ignore-prefix-size 1", False),
    ],
)
def test_loss_and_gradients_are_those_of_the_plain_task(trainer, sample, flags, is_fused):
    fast, calls = trainer(f"{FAST} {flags}"), []
    fast.get_model().decoder.output_projection.register_forward_hook(lambda *_: calls.append(1))
    plain = trainer(flags)
    validations = [one.valid_step(sample)["loss"] for one in (fast, plain)]
    assert validations[0] == validations[1]
    torch.testing.assert_close(step(fast, sample), step(plain, sample), rtol=1e-4, atol=2e-6)
    assert len(calls) == 2 - is_fused


@pytest.mark.parametrize("routing", ["em", "gate"])
def test_bf16_products_keep_fp32_weights_and_nearly_the_gradients(trainer, sample, routing):
    flags = f"--caps-routing {routing}"
    half = trainer(f"{FAST} {flags} --cpu-precision bf16")
    (loss, grad), (wanted_loss, wanted) = step(half, sample), step(trainer(flags), sample)
    assert loss == pytest.approx(wanted_loss, abs=0.02)
    assert 1e-4 < (grad - wanted).norm() / wanted.norm() < 0.1
    assert {one.dtype for one in half.get_model().parameters()} == {torch.float32}


@pytest.mark.parametrize(("has_bf16", "chosen"), [(True, "bf16"), (False, "fp32")])
def test_the_processor_chooses_the_precision_once(
    trainer, sample, monkeypatch, tmp_path, has_bf16, chosen
):
    monkeypatch.setattr(fast_task, "cpu_has_bf16", lambda: has_bf16)
    first, path = trainer("--task fast_translation"), str(tmp_path / "c.pt")
    first.train_step([sample])
    save(first, path)
    assert torch.load(path)["cfg"]["task"]["cpu_precision"] == chosen

    monkeypatch.setattr(fast_task, "cpu_has_bf16", lambda: not has_bf16)
    resumed = trainer("--task fast_translation")
    resumed.load_checkpoint(path)
    assert torch.equal(step(resumed, sample)[1], step(first, sample)[1])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_merger_has_the_stock_models_dropout_masks(trainer, sample, precision):
    def masks(system):
        flags = f"--cpu-precision {precision} --dropout 0.3 --attention-dropout 0.2"
        one, found = trainer(f"{FAST} {flags} {system}"), []
        for module in one.get_model().modules():
            if isinstance(module, FastDropout):
                module.register_forward_hook(lambda _, x, y: found.append((y == 0) & (x[0] != 0)))
        one.train_step([sample])
        return torch.cat([mask.flatten() for mask in found])

    stock = masks("--caps-positions none")
    assert 0.1 < stock.float().mean() < 0.3
    # In bf16, an input now and then rounds to zero.
    assert (masks("--caps-positions all") != stock).float().mean() < 0.002


@pytest.mark.parametrize("routing", built_in_mergers())
def test_muon_takes_every_matrix_of_the_layers_and_no_embedding(trainer, sample, routing):
    one = trainer(f"--caps-routing {routing} --encoder-learned-pos")
    names = {weight: name for name, weight in one.get_model().named_parameters()}
    matrices, embeddings, vectors = (group["params"] for group in one.optimizer.param_groups)
    assert sorted(map(names.get, embeddings)) == [
        "decoder.embed_tokens.weight",
        "decoder.output_projection.weight",
        "encoder.embed_positions.weight",
        "encoder.embed_tokens.weight",
    ]
    assert len(matrices) + 4 == len(names) - len(vectors) == sum(w.dim() > 1 for w in names)
    losses = [step(one, sample)[0][0] for _ in range(8)]
    assert losses[-1] < losses[0] - 1


@pytest.mark.parametrize(
    "flags",
    [
        "",
        f"{FAST} --cpu-precision bf16",
        f"{FAST} --fp16 --fp16-init-scale 1 --fp16-scale-window 3",
        f"{FAST} --bf16",
        f"{FAST} --amp",
        f"{FAST} --caps-freeze-base --clip-norm 0.1",
        "--optimizer adam --bf16",
    ],
)
def test_a_resumed_training_ends_on_the_unbroken_ones_weights(trainer, sample, tmp_path, flags):
    unbroken, resumed = (trainer(f"--dropout 0.1 --weight-decay 0.1 {flags}") for _ in range(2))
    start = {name: one.clone() for name, one in unbroken.get_model().named_parameters()}
    path = str(tmp_path / "c.pt")
    for _ in range(2):
        unbroken.train_step([sample])
    save(unbroken, path)
    resumed.load_checkpoint(path)
    for one in (unbroken, resumed) * 3:
        one.train_step([sample])
    ends = [dict(one.get_model().named_parameters()) for one in (unbroken, resumed)]
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    moved = {name for name, weight in ends[0].items() if not torch.equal(weight, start[name])}
    assert "decoder.layers.1.self_attn.out_proj.vote_weight" in moved
    assert ("encoder.layers.0.fc1.weight" in moved) != ("--caps-freeze-base" in flags)
    if "--fp16" in flags:
        assert resumed.optimizer.scaler.loss_scale == unbroken.optimizer.scaler.loss_scale == 2


def test_new_flags_and_edited_weights_win_over_the_stored_optimiser(trainer, sample, tmp_path):
    first, path = trainer("--bf16 --weight-decay 0.1"), str(tmp_path / "c.pt")
    first.train_step([sample])
    first.get_model().encoder.layers[0].fc1.weight.data.fill_(2)
    save(first, path)
    resumed = trainer("--bf16 --weight-decay 0.3")
    resumed.load_checkpoint(path)
    resumed.train_step([sample])
    assert {group["weight_decay"] for group in resumed.optimizer.param_groups} == {0.3}
    assert resumed.get_model().encoder.layers[0].fc1.weight.min() > 1.9


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--memory-efficient-bf16", "leave out --memory-efficient-bf16"),
        ("--zero-sharding os", "leave out --zero-sharding os"),
        ("--muon-momentum 1", "--muon-momentum 1.0: must be"),
        ("--adam-betas 0.9", "give two numbers"),
    ],
)
def test_what_muon_cannot_do_is_named(trainer, sample, flags, cause):
    with pytest.raises(ValueError, match=cause):
        trainer(flags).train_step([sample])


def test_a_checkpoint_of_format_1_resumes_with_its_temperature_again_and_again(
    trainer, sample, tmp_path
):
    """There the default was the capsule size, 6 in this model."""
    first, path = trainer("--caps-em-temperature 6"), str(tmp_path / "c.pt")
    first.train_step([sample])
    save(first, path)
    state = torch.load(path)
    vars(state["cfg"]["model"]).update(caps_format_version=1, caps_em_temperature=None)
    del state["cfg"]["model"].caps_former_temperature
    torch.save(state, path)
    for _ in range(2):
        resumed = trainer("")
        resumed.load_checkpoint(path)
        assert torch.equal(step(resumed, sample)[1], step(first, sample)[1])
        save(resumed, path)
    with pytest.raises(ValueError, match=r"--caps-em-temperature 6\.0, not 2\.0"):
        trainer("--caps-em-temperature 2").load_checkpoint(path)


def test_a_training_resumes_under_the_other_task(trainer, sample, tmp_path):
    plain, fast, path = trainer(""), trainer(FAST), str(tmp_path / "c.pt")
    plain.train_step([sample])
    save(plain, path)
    fast.load_checkpoint(path)
    torch.testing.assert_close(step(fast, sample), step(plain, sample), rtol=1e-4, atol=2e-6)


def test_under_amp_muon_gets_the_true_gradients_and_resumes_with_its_scale(
    trainer, sample, tmp_path, monkeypatch
):
    """A GPU's scaler is off here, so a CPU's stands in."""
    scaler = functools.partial(torch.amp.GradScaler, "cpu", growth_interval=1)
    monkeypatch.setattr(torch.cuda.amp, "GradScaler", scaler)
    amp, resumed, path = trainer("--amp"), trainer("--amp"), str(tmp_path / "c.pt")
    torch.testing.assert_close(step(amp, sample), step(trainer(""), sample))
    save(amp, path)
    resumed.load_checkpoint(path)
    assert resumed.optimizer.scaler.get_scale() == 256
