"""A fairseq model that translates in this process as fairseq-generate does with the same flags."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, options, tasks, utils
from fairseq.data import LanguagePairDataset
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.sequence_scorer import SequenceScorer
from fairseq.tasks.translation import TranslationTask

from fairseq_caps.corpora.steps.codecs import Codec
from fairseq_caps.errors import OptionError
from fairseq_caps.experiment.backends.base import (
    Hypothesis,
    Model,
    NoLossError,
    Prediction,
    SavedModel,
    SearchLog,
)
from fairseq_caps.experiment.backends.fairseq import beams
from fairseq_caps.experiment.backends.fairseq.beams import Beam, Candidate
from fairseq_caps.experiment.backends.pieces import cut_to_fit
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.models.parsing import check_search, parse, quietly, read_overrides
from fairseq_caps.models.patches import search as search_patch

_BATCH_TOKENS = 12_000  # fairseq-generate's default

# A cut translation is reported through `is_cut`. With no handler, Python would print it too.
search_patch.logger.addHandler(logging.NullHandler())


@quietly()
def load_model(saved: SavedModel, search: Flags, *, cpu: bool = False) -> Model:
    source_lang, target_lang = saved.preprocessing.langs
    argv = [str(saved.vocabulary / "data-bin"), "-s", source_lang, "-t", target_lang]
    argv += ["--path", str(saved.weights), *flags.words(search)]
    args = parse(options.get_generation_parser(), argv, "[decode] flags")
    check_search(args, "[decode] flags")
    args.cpu = cpu or not torch.cuda.is_available()
    return FairseqModel(saved, convert_namespace_to_omegaconf(args))


class FairseqModel(Model):
    def __init__(self, saved: SavedModel, cfg: Any) -> None:
        self._cfg, self._task = cfg, tasks.setup_task(cfg.task)
        self._source, self._target = (
            Codec(saved.vocabulary, lang, saved.preprocessing) for lang in saved.preprocessing.langs
        )
        overrides = read_overrides(cfg.common_eval.model_overrides)
        self._network = self._load_network(str(saved.weights), overrides, self._task)
        fusion = {"lm_model": None, "lm_weight": cfg.generation.lm_weight}
        if path := cfg.generation.lm_path:
            if not Path(path).is_file():
                raise OptionError("--lm-path", path, "no such file")
            fusion["lm_model"] = self._load_network(path, {**overrides, "data": cfg.task.data})
        self._generator = self._task.build_generator(
            [self._network], cfg.generation, extra_gen_cls_kwargs=fusion
        )
        self.beam = self._generator.beam_size
        # One position goes to the end-of-sentence mark.
        self.max_source_length = self._network.max_positions()[0] - 1

    def _load_network(self, path: str, overrides: dict[str, Any], task: Any = None) -> Any:
        (network,), _ = checkpoint_utils.load_model_ensemble([path], overrides, task)
        if not self._cfg.common.cpu:
            network = (network.half() if self._cfg.common.fp16 else network).cuda()
        network.prepare_for_inference_(self._cfg)
        return network

    def reseed(self) -> None:
        utils.set_torch_seed(self._cfg.common.seed)

    def predict(
        self,
        lines: Sequence[str],
        *,
        nbest: int = 1,
        length_penalty: float | None = None,
        log: SearchLog | None = None,
    ) -> list[Prediction]:
        penalty = self._cfg.generation.lenpen if length_penalty is None else length_penalty
        by_line = self._search(lines, penalty, log, logged=self._cfg.generation.nbest)
        return [self._to_text(pieces, nbest) for pieces in by_line]

    def predict_by_penalty(
        self, lines: Sequence[str], length_penalties: Sequence[float], log: SearchLog
    ) -> dict[float, list[Prediction]]:
        """Search once, since fairseq uses the penalty only to rank the finished beam."""
        by_line = self._search(lines, 0, log, logged=self.beam)
        return {
            penalty: [
                self._to_text([beams.rerank(beam, penalty) for beam in pieces], 1)
                for pieces in by_line
            ]
            for penalty in length_penalties
        }

    def _to_text(self, pieces: list[Beam], nbest: int) -> Prediction:
        hypotheses = [
            Hypothesis(self._target.decode(joined.subwords), joined.is_cut)
            for joined in beams.join(pieces, nbest)
        ]
        return Prediction(hypotheses, in_pieces=len(pieces) > 1)

    @quietly()
    def _search(
        self, lines: Sequence[str], penalty: float, log: SearchLog | None, *, logged: int
    ) -> list[list[Beam]]:
        """Give each line a beam for each of its pieces: one as a rule, and none if it is empty."""
        task, sources = self._task, [self._source.encode(line) for line in lines]
        pieces = [cut_to_fit(source.split(), self.max_source_length) for source in sources]
        inputs = [_ids(self._source, piece) for line in pieces for piece in line]
        dataset = task.build_dataset_for_inference(inputs, [len(ids) for ids in inputs])
        self._generator.len_penalty = penalty
        by_index = {
            index: [Candidate.from_fairseq(entry, task.target_dictionary) for entry in beam]
            for index, beam in self._run(self._generator, dataset)
        }
        in_order = (by_index[index] for index in range(len(inputs)))
        by_line = [[next(in_order) for _ in line] for line in pieces]
        if log:
            targets = [self._target.encode(reference) for reference in log.references]
            nbest = [beams.join(line, logged) for line in by_line]
            beams.write_log(log.path, sources, targets, nbest, self._cfg.generation.print_alignment)
        return by_line

    @quietly()
    def loss(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[float, int]]:
        task, limits = self._task, self._network.max_positions()
        if type(task).load_dataset is not TranslationTask.load_dataset:
            raise NoLossError("the --task under [decode] builds its pairs in a way of its own")
        sources = [_ids(self._source, self._source.encode(line).split()) for line, _ in pairs]
        targets = [_ids(self._target, self._target.encode(line).split()) for _, line in pairs]
        fitting = [
            row
            for row in range(len(pairs))
            if len(sources[row]) <= limits[0] and len(targets[row]) <= limits[1]
        ]
        sources, targets = ([side[row] for row in fitting] for side in (sources, targets))
        dataset = LanguagePairDataset(
            *(sources, [len(ids) for ids in sources], task.source_dictionary),
            *(targets, [len(ids) for ids in targets], task.target_dictionary),
            left_pad_source=task.cfg.left_pad_source,
            shuffle=False,
        )
        losses = [(0.0, 0)] * len(pairs)
        for index, (scored,) in self._run(SequenceScorer(task.target_dictionary), dataset):
            nats = scored["positional_scores"]
            losses[fitting[index]] = (-nats.double().sum().item() / math.log(2), len(nats))
        return losses

    def _run(self, generator: Any, dataset: Any) -> Iterator[tuple[int, list[dict[str, Any]]]]:
        """Yield the index of each sentence, with what `generator` makes of it."""
        self.search_seconds = 0.0
        if not len(dataset):
            return
        sizes, on_gpu = self._cfg.dataset, not self._cfg.common.cpu
        longest = max(map(dataset.num_tokens, range(len(dataset))))
        batches = self._task.get_batch_iterator(
            dataset,
            max_tokens=max(sizes.max_tokens or _BATCH_TOKENS, int(longest)),
            max_sentences=sizes.batch_size,
            required_batch_size_multiple=sizes.required_batch_size_multiple,
            disable_iterator_cache=True,
        )
        for batch in batches.next_epoch_itr(shuffle=False):
            sample = utils.move_to_cuda(batch) if on_gpu else batch
            began = time.perf_counter()
            results = self._task.inference_step(generator, [self._network], sample)
            if on_gpu:  # all at once: on a shared GPU, each single read would wait for its turn
                results = utils.apply_to_sample(lambda x: x.to("cpu", non_blocking=True), results)
                torch.cuda.synchronize()
            self.search_seconds += time.perf_counter() - began
            yield from zip(batch["id"].tolist(), results, strict=True)


def _ids(codec: Codec, subwords: list[str]) -> torch.Tensor:
    """Number subwords as `prepare` does. fairseq would take one spelled </s> for the real mark."""
    return torch.tensor(codec.dictionary.ids_of(subwords))
