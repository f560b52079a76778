"""Raw text in, plain text out, with a model of a run."""

import math
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import Training

_PIECE = 100  # subwords in each piece of a line that is too long for the model
_WIDE_ENDS = tuple("。\uff01\uff1f")  # no space follows these
_SENTENCE_ENDS = (*".!?\u061f\u06d4\u0964\u1362", *_WIDE_ENDS)
_WITHIN_A_CHARACTER = re.compile("<0x[89AB].>")  # of a character that is spelled in bytes


class Translator:
    """Translates with one trained model of a run folder, wherever that now is.

        Translator("runs/demo").translate(["The dog sees the cat."])

    Among the models that match `system` and `seed`, it takes the one with the lowest validation
    loss; its own `system` and `seed` say which. It uses a GPU if there is one, unless `cpu`.
    With `trust_plugins`, it may import the code that the folder holds.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        system: str | None = None,
        seed: int | None = None,
        cpu: bool = False,
        trust_plugins: bool = False,
    ) -> None:
        run = Run.open(Path(folder).expanduser().absolute())
        training = _choose(run, system, seed)
        self.system, self.seed = training.system, training.seed
        self._data = run.open_data()

        from fairseq_caps.experiment.decoder import Decoder
        from fairseq_caps.experiment.store import plugins

        plugins.import_for(training, trusted=trust_plugins)
        words = flags.words(training.decode_flags(self._data.valid.name)) + ["--cpu"] * cpu
        self._decoder = Decoder(self._data, training.model, words)

    def translate(self, lines: Iterable[str]) -> list[str]:
        """One translation for each line, made with the recipe's decoding flags.

        An empty line stays empty. One that is longer than the model allows is translated in pieces,
        with a warning.
        """
        if isinstance(lines, str | bytes):
            raise TypeError("translate takes a list of lines; for one, pass [line]")
        limit = self._decoder.longest
        pieces = []
        for line in lines:
            subwords = self._data.encode(line).split()
            if len(subwords) > limit:
                warnings.warn(
                    f"the line that starts {line[:30]!r} has {len(subwords):,} subwords and the "
                    f"model takes {limit:,}, so it is translated in pieces",
                    stacklevel=2,
                )
                pieces.append(_split(subwords, min(limit, _PIECE)))
            else:
                pieces.append([subwords] if subwords else [])
        outputs = iter(self._decoder([" ".join(piece) for line in pieces for piece in line]))
        return [self._data.decode(" ".join(next(outputs) for _ in line)) for line in pieces]


def _split(subwords: list[str], most: int) -> list[list[str]]:
    """Cut after each sentence; within a long one, between words if there are any."""
    pieces = []
    start = 0
    while start < len(subwords):
        window = subwords[start : start + most + 1]
        cuts = [
            cut
            for cut in range(1, min(most, len(window)) + 1)
            if cut == len(window) or not _WITHIN_A_CHARACTER.fullmatch(window[cut])
        ]
        marked = any(subword.startswith("▁") for subword in window)  # sentencepiece
        between = [
            cut
            for cut in cuts
            if cut == len(window)
            or window[cut - 1].endswith(_WIDE_ENDS)
            or (window[cut].startswith("▁") if marked else not window[cut - 1].endswith("@@"))
        ]
        sentences = (cut for cut in between if window[cut - 1].endswith(_SENTENCE_ENDS))
        end = next(sentences, (between or cuts or [most])[-1])
        pieces.append(window[:end])
        start += end
    return pieces


def _choose(run: Run, system: str | None, seed: int | None) -> Training:
    def loss(training: Training) -> float:
        value = training.summary().valid_loss
        return math.inf if value is None else value

    best = min(run.find_trained(system, seed), key=loss)
    if not best.model.is_file():
        raise UsageError(f"{best.model} is missing")
    return best
