"""fairseq's beam search in this process, set up from the same flags as fairseq-generate."""

import ast
from pathlib import Path

import fairseq_caps.models  # noqa: F401 (before fairseq, whose import it quietens)

# isort: split
import torch
from fairseq import checkpoint_utils, options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_caps.corpora import Prepared
from fairseq_caps.errors import OptionError
from fairseq_caps.models.parsing import parse

_BATCH_TOKENS = 4096


class Decoder:
    def __init__(self, data: Prepared, model: Path, flags: list[str]) -> None:
        argv = [str(data.data_bin), "-s", data.source_lang, "-t", data.target_lang]
        argv += ["--path", str(model), *flags]
        args = parse(options.get_generation_parser(), argv, "[decode] flags")
        self._cfg = cfg = convert_namespace_to_omegaconf(args)
        self._task = tasks.setup_task(cfg.task)
        try:  # fairseq would evaluate it, and a run folder is not to run code
            overrides = dict(ast.literal_eval(text := cfg.common_eval.model_overrides))
        except (SyntaxError, TypeError, ValueError):
            raise OptionError("--model-overrides", text, "must hold plain values only") from None
        self._models, _ = checkpoint_utils.load_model_ensemble([str(model)], overrides, self._task)
        self._cuda = torch.cuda.is_available() and not cfg.common.cpu
        for one in self._models:
            if self._cuda:
                one.half().cuda() if cfg.common.fp16 else one.cuda()
            one.prepare_for_inference_(cfg)
        self._generator = self._task.build_generator(self._models, cfg.generation)
        # One position goes to the end-of-sentence mark.
        self.longest: int = self._models[0].max_positions()[0] - 1

    def __call__(self, sources: list[str]) -> list[str]:
        """Subwords in, subwords out, in the same order."""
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
        found = {}
        for batch in batches:
            sample = utils.move_to_cuda(batch) if self._cuda else batch
            beams = task.inference_step(self._generator, self._models, sample)
            for index, beam in zip(batch["id"].tolist(), beams, strict=True):
                found[index] = task.target_dictionary.string(beam[0]["tokens"].int().cpu())
        return [found[index] for index in range(len(sources))]
