"""fairseq's beam search in this process, set up from the same flags as fairseq-generate."""

import logging
from pathlib import Path
from typing import NamedTuple, Protocol

import fairseq_caps.models  # noqa: F401 (before fairseq, whose import it quietens)

# isort: split
import torch
from fairseq import checkpoint_utils, options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_caps.errors import OptionError
from fairseq_caps.models.parsing import check_search, parse, quietly, read_overrides
from fairseq_caps.models.patches import search

_BATCH_TOKENS = 4096

# With no handler at all, Python would print the search's warning beside the Translator's own.
search.logger.addHandler(logging.NullHandler())


class Dictionaries(Protocol):
    data_bin: Path
    source_lang: str
    target_lang: str


class Hypothesis(NamedTuple):
    subwords: str
    is_cut: bool  # at the limit of its length


class Decoder:
    @quietly()
    def __init__(self, data: Dictionaries, model: Path, flags: list[str]) -> None:
        argv = [str(data.data_bin), "-s", data.source_lang, "-t", data.target_lang]
        argv += ["--path", str(model), *flags]
        args = parse(options.get_generation_parser(), argv, "[decode] flags")
        check_search(args, "[decode] flags")
        self._cfg = cfg = convert_namespace_to_omegaconf(args)
        self._task = tasks.setup_task(cfg.task)
        overrides = read_overrides(cfg.common_eval.model_overrides)
        self._models, _ = checkpoint_utils.load_model_ensemble([str(model)], overrides, self._task)
        self._cuda = torch.cuda.is_available() and not cfg.common.cpu
        fused = None
        if path := cfg.generation.lm_path:
            if not Path(path).is_file():
                raise OptionError("--lm-path", path, "no such file")
            overrides["data"] = cfg.task.data
            (fused,), _ = checkpoint_utils.load_model_ensemble([path], overrides)
        for one in filter(None, [*self._models, fused]):
            if self._cuda:
                one.half().cuda() if cfg.common.fp16 else one.cuda()
            one.prepare_for_inference_(cfg)
        fusion = {"lm_model": fused, "lm_weight": cfg.generation.lm_weight}
        self._generator = self._task.build_generator(
            self._models, cfg.generation, extra_gen_cls_kwargs=fusion
        )
        self.beam: int = self._generator.beam_size
        # One position goes to the end-of-sentence mark.
        self.longest: int = self._models[0].max_positions()[0] - 1

    @quietly()
    def __call__(self, sources: list[str], count: int = 1) -> list[list[Hypothesis]]:
        """Subwords in; for each, in the same order, the `count` best translations."""
        if not sources:
            return []
        task = self._task
        ids = [
            task.source_dictionary.encode_line(source, add_if_not_exist=False).long()
            for source in sources
        ]
        batches = task.get_batch_iterator(
            task.build_dataset_for_inference(ids, [len(one) for one in ids]),
            max_tokens=max(self._cfg.dataset.max_tokens or _BATCH_TOKENS, self.longest + 1),
            max_sentences=self._cfg.dataset.batch_size,
            required_batch_size_multiple=self._cfg.dataset.required_batch_size_multiple,
            disable_iterator_cache=True,
        ).next_epoch_itr(shuffle=False)
        found, spell = {}, task.target_dictionary.string
        for batch in batches:
            sample = utils.move_to_cuda(batch) if self._cuda else batch
            beams = task.inference_step(self._generator, self._models, sample)
            for index, beam in zip(batch["id"].tolist(), beams, strict=True):
                found[index] = [
                    Hypothesis(spell(one["tokens"].int().cpu()), one.get("is_cut", False))
                    for one in beam[:count]
                ]
        return [found[index] for index in range(len(sources))]
