"""Whole models, through fairseq's own trainer and beam search, on random text."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import torch
from fairseq import options, tasks, utils
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.sequence_generator import SequenceGenerator
from fairseq.trainer import Trainer

from fairseq_caps.bench.spec import LAYERS, Benchmark, Measurement
from fairseq_caps.bench.timing import Stopwatch, interleave, peak_cpu_bytes
from fairseq_caps.errors import OptionError
from fairseq_caps.models import dictionaries
from fairseq_caps.models.recording import attention_at
from fairseq_caps.routing.positions import Position, format_positions, parse_positions
from fairseq_caps.training.precision import cpu_has_bf16

BEAM = 4
EVERYWHERE = " at all"  # ends the name of a system with a block at every attention
# Sentence lengths, taken in turn, so that no two neighbouring batches have one shape.
LENGTHS = (26, 17, 33, 22, 47, 12, 29, 39, 20, 24, 55, 15, 31)
SHARED_FLAGS = (
    "--share-all-embeddings --criterion label_smoothed_cross_entropy --label-smoothing 0.1 "
    "--optimizer adam --lr 1e-5 --distributed-world-size 1 --fp16-init-scale 1"
)
# fairseq's own model at each size.
STOCK_FLAGS = {
    "base": "--arch transformer",
    "big": "--arch transformer_vaswani_wmt_en_de_big",
    "tiny": "--arch transformer --encoder-layers 4 --decoder-layers 4 --encoder-embed-dim 128 "
    "--encoder-ffn-embed-dim 256 --encoder-attention-heads 4 --decoder-attention-heads 4 "
    "--dropout 0.3",
}


def measure_training(spec: Benchmark) -> list[Measurement]:
    """Time whole updates: forward, loss, backward and Adam."""
    return _time_updates(spec, "training", _merger_flags(spec))


def measure_fast_update(spec: Benchmark) -> list[Measurement]:
    """Time the stock model's updates in plain fairseq, `--task fast_translation`, and with Muon."""
    kinds = {"fast": "--cpu-precision fp32"}
    if spec.device == "cpu" and cpu_has_bf16():
        kinds["fast, bf16"] = "--cpu-precision bf16"
    systems = {"stock": STOCK_FLAGS[spec.size]}
    for name, precision in kinds.items():
        systems[name] = f"{systems['stock']} --task fast_translation {precision}"
        systems[f"{name}, Muon"] = f"{systems[name]} --optimizer muon"
    return _time_updates(spec, "the fast update", systems, cpu_memory=True)


def _time_updates(
    spec: Benchmark, title: str, systems: dict[str, str], *, cpu_memory: bool = False
) -> list[Measurement]:
    dictionary = dictionaries.placeholder(spec.vocab_size)
    steps = {
        name: Trainer(cfg, task, model, task.build_criterion(cfg.criterion)).train_step
        for name, cfg, task, model in _built(spec, systems, dictionary)
    }
    batches = [[_batch(dictionary, spec.tokens // length, length)] for length in _lengths(spec)]
    title += f", batches of about {spec.tokens:,} tokens"
    table = interleave(title, steps, batches, device=spec.device)
    if cpu_memory and spec.device == "cpu":
        for row in table:
            row.peak_bytes = peak_cpu_bytes(functools.partial(steps[row.system], batches[0]))
    return table


def measure_decoding(spec: Benchmark) -> list[Measurement]:
    """Time beam search, encoder included."""
    if "tuned" in spec.backend:  # the same code, but readers of the JSON expect both rows
        spec = dataclasses.replace(spec, backend=(*spec.backend, "compiled"))
    dictionary = dictionaries.placeholder(spec.vocab_size)

    def decode(model: Any, watch: Stopwatch, batch: dict[str, Any]) -> None:
        watch.new_lap()
        # Untrained models would stop at random. A forced length gives all the same work.
        length = batch["target"].shape[1] - 1
        search = SequenceGenerator([model], dictionary, BEAM, max_len_b=length, min_len=length)
        search.generate([model], utils.move_to_cuda(batch) if spec.device == "cuda" else batch)

    decoders, watches = {}, {}
    for name, cfg, _, model in _built(spec, _merger_flags(spec), dictionary):
        projections = [attention_at(model, position).out_proj for position in positions(spec, name)]
        model.to(spec.device, torch.float16 if spec.fp16 else torch.float32)
        model.prepare_for_inference_(cfg)
        watches[name] = Stopwatch(*projections)
        decoders[name] = functools.partial(decode, model, watches[name])
    table = interleave(
        f"decoding, beam {BEAM}, batches of {spec.sentences} sentences",
        decoders,
        [_batch(dictionary, spec.sentences, length) for length in _lengths(spec)],
        device=spec.device,
    )
    if spec.device == "cpu":  # a GPU runs behind the clock, which would time only the launches
        for row in table:
            # A busy machine slows a block and the rest of its batch alike, so this stays steady.
            row.block_share = sum(watches[row.system].laps[1:]) / sum(row.seconds)
    return table


def positions(spec: Benchmark, system: str = "stock") -> list[Position]:
    depth = LAYERS[spec.size]
    text = "all" if system.endswith(EVERYWHERE) else spec.positions
    parsed = parse_positions(text, encoder_layers=depth, decoder_layers=depth, flag="--positions")
    if not parsed:
        raise OptionError("--positions", spec.positions, "every system would be stock")
    return parsed


def _merger_flags(spec: Benchmark) -> dict[str, str]:
    systems = {"stock": STOCK_FLAGS[spec.size]}
    mergers = spec.systems()
    if spec.positions == Benchmark.positions:
        tuned = [name for name, (_, backend) in mergers.items() if backend == "tuned"]
        mergers |= {name + EVERYWHERE: mergers[name] for name in tuned}
    for name, (routing, backend) in mergers.items():
        places = format_positions(positions(spec, name))
        systems[name] = f"--arch caps_transformer_{spec.size} --caps-positions {places}"
        systems[name] += f" --caps-routing {routing} --caps-backend {backend}"
    return systems


def _built(
    spec: Benchmark, systems: dict[str, str], dictionary: Dictionary
) -> Iterator[tuple[str, Any, Any, Any]]:
    """Yield the name, configuration, task and model of each system, from a real command line."""
    device = ["--cpu"] if spec.device == "cpu" else ["--fp16"] if spec.fp16 else []
    for name, flags in systems.items():
        command = ["no-data", *SHARED_FLAGS.split(), *flags.split(), *device]
        args = options.parse_args_and_arch(options.get_training_parser(), command)
        cfg = convert_namespace_to_omegaconf(args)
        task = tasks.get_task(args.task)(cfg.task, dictionary, dictionary)
        yield name, cfg, task, task.build_model(cfg.model)


def _lengths(spec: Benchmark) -> list[int]:
    return [LENGTHS[index % len(LENGTHS)] for index in range(spec.rounds + 1)]


def _batch(dictionary: Dictionary, sentences: int, length: int) -> dict[str, Any]:
    text = torch.randint(dictionary.nspecial, len(dictionary), (2, sentences, length))
    text[..., -1] = dictionary.eos()
    sizes = [length] * sentences
    dataset = LanguagePairDataset(text[0], sizes, dictionary, text[1], sizes, dictionary)
    return dataset.collater([dataset[index] for index in range(sentences)])
