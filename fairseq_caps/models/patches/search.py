"""A limit on a translation's length that follows the source, and a warning when it is reached."""

import logging
from typing import Any

from fairseq import options
from fairseq.sequence_generator import SequenceGenerator
from fairseq.tasks import FairseqTask

from fairseq_caps.models.patches.patching import around

logger = logging.getLogger(__name__)

# A translation has at most a·source + b subwords. Ours leave room for every pair that `prepare`
# keeps by default, and are never below fairseq's.
_OURS, _FAIRSEQS = {"max_len_a": 2.0, "max_len_b": 200}, {"max_len_a": 0, "max_len_b": 200}


@around(options, "parse_args_and_arch")
def let_limit_follow_source(original: Any, parser: Any, *args: Any, **kwargs: Any) -> Any:
    """Use our limit in place of fairseq's 200 subwords, unless either of its flags is given."""
    if parser.get_default("max_len_b") != _FAIRSEQS["max_len_b"]:
        return original(parser, *args, **kwargs)
    parser.set_defaults(**dict.fromkeys(_OURS))
    parsed = original(parser, *args, **kwargs)
    parser.set_defaults(**_FAIRSEQS)
    namespace = parsed[0] if isinstance(parsed, tuple) else parsed
    unset = [name for name in _OURS if getattr(namespace, name, None) is None]
    defaults = _OURS if len(unset) == len(_OURS) else _FAIRSEQS
    for name in unset:
        setattr(namespace, name, defaults[name])
    return parsed


@around(FairseqTask, "inference_step")
def mark_cut_translations(
    original: Any, task: Any, generator: Any, models: Any, sample: Any, *args: Any, **kwargs: Any
) -> Any:
    """Set `is_cut` on each hypothesis, and log the sentences whose search reached the limit."""
    beams = original(task, generator, models, sample, *args, **kwargs)
    source = sample["net_input"].get("src_tokens")
    if not isinstance(generator, SequenceGenerator) or generator.match_source_len or source is None:
        return beams
    limit = int(generator.max_len_a * source.size(1) + generator.max_len_b)
    limit = min(limit, generator.max_len - 1)
    rows = []
    for row, beam in enumerate(beams):
        for hypothesis in beam:
            hypothesis["is_cut"] = len(hypothesis["tokens"]) > limit  # with the end of the sentence
        if any(hypothesis["is_cut"] for hypothesis in beam):
            rows.append(row)
    if rows:
        ids = sample["id"][rows].tolist() if "id" in sample else rows
        logger.warning(
            "the search reached its limit of %d subwords in sentence(s) %s; --max-len-a and "
            "--max-len-b set it",
            limit,
            ", ".join(map(str, sorted(ids))),
        )
    return beams
