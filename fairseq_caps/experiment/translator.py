"""Raw text in, plain text out, with a model of a run or an exported one."""

import numbers
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.store import exported
from fairseq_caps.experiment.store.run import RECORD, Run


class Translator:
    """Translates with one trained model of a run folder, or with an exported one, wherever it is.

        Translator("runs/demo").translate(["The dog sees the cat."])

    Among the models that match `system` and `seed`, it takes the one with the lowest validation
    loss; its own `system` and `seed` say which. `beam` and `lenpen` replace the recipe's. It uses a
    GPU if there is one, unless `cpu`. With `trust_plugins`, it may import the folder's code.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        system: str | None = None,
        seed: int | None = None,
        beam: int | None = None,
        lenpen: float | None = None,
        cpu: bool = False,
        trust_plugins: bool = False,
    ) -> None:
        if beam is not None and not (isinstance(beam, numbers.Integral) and beam >= 1):
            raise OptionError("--beam", beam, "give a whole number of 1 or more")
        if lenpen is not None and not (isinstance(lenpen, numbers.Real) and abs(lenpen) <= 10):
            raise OptionError("--lenpen", lenpen, "give a number from -10 to 10")

        # These import torch, which importing the package does not.
        from fairseq_caps.experiment.backends import get_backend
        from fairseq_caps.experiment.backends.base import SavedModel
        from fairseq_caps.experiment.store import plugins

        root = Path(folder).expanduser().absolute()
        if (root / exported.RECORD).is_file():
            record, preprocessing = exported.read(root)
            self.system, self.seed = record.system, record.seed
            if system not in (None, self.system) or seed not in (None, self.seed):
                raise UsageError(f"{root} has no such model; it has {self.system} seed {self.seed}")
            saved = SavedModel(root / exported.MODEL, root, preprocessing)
            if record.model:
                folders = root / exported.ADAPTED, root / exported.PRETRAINED
                saved = SavedModel(*folders, preprocessing, record.model)
            # Among the refused flags is --user-dir, which would import code.
            where = str(root / exported.RECORD)
            search = flags.parse(record.decode_flags, where, flags.NOT_FOR_DECODING)
            plugins.import_stored(
                root, record.plugins, self.system, record.merger, trusted=trust_plugins
            )
        elif (root / RECORD).is_file():
            run = Run.open(root)
            training, data = run.best_model(system, seed), run.open_data()
            self.system, self.seed = training.system, training.seed
            saved = SavedModel.of(training, data)
            search = training.tuned_decode_flags(data.valid.name)
            plugins.import_for(training, trusted=trust_plugins)
        else:
            raise UsageError(
                f"{root} is not a folder of fairseq-caps run or export: it has no {RECORD} or "
                f"{exported.RECORD}"
            )
        if beam is not None:
            search = {**search, "--beam": (str(beam),)}
        self._model = get_backend(saved.pretrained).load(saved, search, cpu=cpu)
        self._lenpen = lenpen

    def translate(self, lines: Iterable[str]) -> list[str]:
        """Give one translation for each line.

        An empty line stays empty. One that is longer than the model allows is translated in pieces,
        with a warning. A translation that reaches the limit of its length gets a warning too.
        """
        return [best for (best,) in self._translate(lines, 1)]

    def nbest(self, lines: Iterable[str], count: int) -> list[list[str]]:
        """Give each line's `count` best translations, best first. The beam must be as wide."""
        if not isinstance(count, numbers.Integral) or not 1 <= count <= self._model.beam:
            reason = f"give 1 to {self._model.beam}, the width of the beam, or a wider --beam"
            raise OptionError("--nbest", count, reason)
        return self._translate(lines, count)

    def _translate(self, lines: Iterable[str], count: int) -> list[list[str]]:
        if isinstance(lines, str | bytes):
            raise TypeError("translate takes a list of lines; for one, pass [line]")
        lines = list(lines)
        predictions = self._model.predict(lines, nbest=count, length_penalty=self._lenpen)
        for line, prediction in zip(lines, predictions, strict=True):
            if prediction.in_pieces:
                warnings.warn(
                    f"the line that starts {line[:30]!r} has more than the model's "
                    f"{self._model.max_source_length:,} subwords, so it is translated in pieces",
                    stacklevel=3,
                )
            if any(hypothesis.is_cut for hypothesis in prediction.hypotheses):
                warnings.warn(
                    f"the translation of the line that starts {line[:30]!r} was cut at the limit "
                    "of its length",
                    stacklevel=3,
                )
        return [[hypothesis.text for hypothesis in nbest] for nbest, _ in predictions]
