"""From raw text to a pretrained model's tokens and back, with its prefix and language tokens."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec.recipe import Pretrained
from fairseq_caps.pretrained.inspecting import IGNORED
from fairseq_caps.text import languages

_DEFAULT_POSITIONS = 512  # T5's positions are relative, and it was trained on so many


class Pair(NamedTuple):
    source: list[int]
    target: list[int]  # with its end mark, and without the decoder's prompt

    @property
    def size(self) -> int:
        return max(map(len, self))


class Tokens:
    """A model's tokeniser, set to one direction of translation.

    Attributes:
        prompt: the tokens that the decoder is given, and never has to predict. They are its start
            token and, in a multilingual model, the target's language.
        positions: the most tokens of a source, or of a target with the prompt.
    """

    def __init__(self, folder: Path, table: Pretrained, langs: tuple[str, str]) -> None:
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        config: Any = transformers.AutoConfig.from_pretrained(folder)
        self.prefix = table.prefix or ""
        self._set_languages(table, langs)
        _check_prefix(config, table, langs)
        self.positions = getattr(config, "max_position_embeddings", _DEFAULT_POSITIONS)
        self.end, self.padding = self.tokenizer.eos_token_id, self.tokenizer.pad_token_id
        # An empty target shows what the tokeniser puts around any.
        marks = [id_ for id_ in self.tokenizer(text_target="").input_ids if id_ != self.end]
        is_started_by_language = config.model_type == "mbart" and self.tokenizer.suffix_tokens[1:]
        self.prompt = marks if is_started_by_language else [config.decoder_start_token_id, *marks]

    def _set_languages(self, table: Pretrained, langs: tuple[str, str]) -> None:
        tokenizer, (source, target) = self.tokenizer, langs
        for code, lang in zip((table.source_lang, table.target_lang), langs, strict=True):
            if code and languages.differ(languages.of(code), languages.of(lang)):
                raise UsageError(f"a language of [model] is {code}, but the data has {lang}")
        if hasattr(tokenizer, "set_tgt_lang_special_tokens"):  # M2M100, NLLB and mBART
            codes = list(getattr(tokenizer, "lang_code_to_id", tokenizer.extra_special_tokens))
            tokenizer.src_lang = _code_for(table.source_lang or source, codes, "source_lang")
            tokenizer.tgt_lang = _code_for(table.target_lang or target, codes, "target_lang")
        elif marks := getattr(tokenizer, "supported_language_codes", None):  # Marian, as in >>fra<<
            if not self.prefix.startswith(tuple(marks)):
                codes = [mark.strip("<>") for mark in marks]
                code = _code_for(table.target_lang or target, codes, "target_lang")
                self.prefix = f">>{code}<< {self.prefix}"
        elif table.source_lang or table.target_lang:
            raise UsageError("[model] names a language, but this model has no language tokens")
        for side, wanted in (("source", source), ("target", target)):
            # Marian names its direction. A longer code may stand for a group of languages.
            own = getattr(tokenizer, f"{side}_lang", None) or ""
            if len(languages.known(own) or "") == 2 and languages.differ(own[:3], wanted):
                raise UsageError(
                    f"the model's {side} language is {own}, but the data's is {wanted}"
                )

    def sources(self, lines: Sequence[str]) -> list[list[int]]:
        return self._encode(text=[self.prefix + line for line in lines]) if lines else []

    def targets(self, lines: Sequence[str]) -> list[list[int]]:
        encoded = self._encode(text_target=list(lines), add_special_tokens=False) if lines else []
        return [[*ids, self.end] for ids in encoded]

    def _encode(self, **arguments: Any) -> list[list[int]]:
        return self.tokenizer(**arguments, verbose=False).input_ids

    def pairs(self, sources: Sequence[str], targets: Sequence[str]) -> list[Pair]:
        return list(map(Pair, self.sources(sources), self.targets(targets)))

    def fits(self, pair: Pair) -> bool:
        return max(len(pair.source), len(self.prompt) + len(pair.target) - 1) <= self.positions

    def text(self, ids: Sequence[int]) -> str:
        """Turn a target's tokens into one line. Cleaning up would drop the space of French `?`."""
        decoded = self.tokenizer.decode(
            ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return " ".join(decoded.splitlines()).strip()

    def round_trip(self, line: str) -> str:
        return self.text(self.targets([line])[0])

    def source_batch(self, sources: Sequence[list[int]]) -> dict[str, Tensor]:
        return {
            "input_ids": _padded(sources, self.padding),
            "attention_mask": _padded([[1] * len(ids) for ids in sources], 0),
        }

    def batch(self, pairs: Sequence[Pair]) -> dict[str, Tensor]:
        """Make the model's arguments for these pairs, with their labels."""
        targets, given = [pair.target for pair in pairs], [IGNORED] * (len(self.prompt) - 1)
        return {
            **self.source_batch([pair.source for pair in pairs]),
            "decoder_input_ids": _padded([self.prompt + ids[:-1] for ids in targets], self.padding),
            "labels": _padded([given + ids for ids in targets], IGNORED),
        }


def _padded(rows: Sequence[list[int]], padding: int) -> Tensor:
    return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=padding)


def _code_for(lang: str, codes: list[str], key: str) -> str:
    """Find the model's code for a language: deu_Latn or de_DE for de."""
    if lang in codes:
        return lang
    matches = [code for code in codes if languages.same(code, lang)]
    matches = [code for code in matches if languages.of(code) == languages.of(lang)] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UsageError(f"{lang} may be {' or '.join(matches)} to this model; set [model] {key}")
    raise UsageError(
        f"this model has no token for the language {lang}; set [model] {key} to one of its codes, "
        f"such as {codes[0]}"
    )


def _check_prefix(config: Any, table: Pretrained, langs: tuple[str, str]) -> None:
    """Refuse a forgotten prefix, without which T5 does not know that it should translate."""
    task = "translation_{}_to_{}".format(*map(languages.of, langs))
    usual = (getattr(config, "task_specific_params", None) or {}).get(task, {}).get("prefix")
    if usual and table.prefix is None:
        raise UsageError(f'this model needs prefix = "{usual}" under [model]; for none, give ""')


def by_length(
    sizes: Sequence[int], max_tokens: int, max_rows: int | None = None
) -> list[list[int]]:
    """Group indices by size, into batches of up to `max_tokens` with padding. None is left out."""
    batches: list[list[int]] = []
    for index in sorted(range(len(sizes)), key=sizes.__getitem__):
        rows = len(batches[-1]) + 1 if batches else 0
        if not rows or rows * sizes[index] > max_tokens or rows > (max_rows or rows):
            batches.append([])
        batches[-1].append(index)
    return batches
