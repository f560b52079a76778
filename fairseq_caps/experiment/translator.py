"""Raw text in, plain text out, with a model of a run or an exported one."""

import numbers
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from fairseq_caps.corpora import Prepared
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment.spec import flags, mergers
from fairseq_caps.experiment.spec.pieces import cut_to_fit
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
        root, search = Path(folder).expanduser().absolute(), _search_flags(beam, lenpen)
        self._data: Prepared | exported.Exported
        if (root / exported.RECORD).is_file():
            self._data = found = exported.Exported(root)
            record, model = found.record, root / exported.MODEL
            self.system, self.seed = record.system, record.seed
            if system not in (None, self.system) or seed not in (None, self.seed):
                raise UsageError(f"{root} has no such model; it has {self.system} seed {self.seed}")
            words, used, merger = record.decode_flags, record.plugins, record.merger
            # Among the refused flags is --user-dir, which would import code.
            flags.parse(words, str(root / exported.RECORD), flags.NOT_FOR_DECODING)
        elif (root / RECORD).is_file():
            run = Run.open(root)
            training = run.choose(system, seed)
            self.system, self.seed, model = training.system, training.seed, training.model
            self._data = data = run.open_data()
            words = flags.words(training.decode_flags(data.valid.name))
            used, merger = training.launch().plugins, mergers.name_in(training.flags)
        else:
            raise UsageError(
                f"{root} is not a folder of fairseq-caps run or export: it has no {RECORD} or "
                f"{exported.RECORD}"
            )

        from fairseq_caps.experiment.decoder import Decoder
        from fairseq_caps.experiment.store import plugins

        plugins.import_stored(root, used, self.system, merger, trusted=trust_plugins)
        self._decoder = Decoder(self._data, model, [*words, *search, *["--cpu"] * cpu])

    def translate(self, lines: Iterable[str]) -> list[str]:
        """One translation for each line.

        An empty line stays empty. One that is longer than the model allows is translated in pieces,
        with a warning. A translation that reaches the limit of its length gets a warning too.
        """
        return [best for (best,) in self._translate(lines, 1)]

    def nbest(self, lines: Iterable[str], count: int) -> list[list[str]]:
        """For each line its `count` best translations, best first. The beam must be as wide."""
        if not isinstance(count, numbers.Integral) or not 1 <= count <= self._decoder.beam:
            reason = f"give 1 to {self._decoder.beam}, the width of the beam, or a wider --beam"
            raise OptionError("--nbest", count, reason)
        return self._translate(lines, count)

    def _translate(self, lines: Iterable[str], count: int) -> list[list[str]]:
        if isinstance(lines, str | bytes):
            raise TypeError("translate takes a list of lines; for one, pass [line]")
        limit = self._decoder.longest
        lines, pieces = list(lines), []
        for line in lines:
            subwords = self._data.encode(line).split()
            if len(subwords) > limit:
                warnings.warn(
                    f"the line that starts {line[:30]!r} has {len(subwords):,} subwords and the "
                    f"model takes {limit:,}, so it is translated in pieces",
                    stacklevel=3,
                )
            pieces.append(cut_to_fit(subwords, limit) if subwords else [])
        outputs = iter(self._decoder([" ".join(piece) for line in pieces for piece in line], count))
        translations = []
        for line, parts in zip(lines, pieces, strict=True):
            beams = [next(outputs) for _ in parts]
            if any(one.is_cut for beam in beams for one in beam):
                warnings.warn(
                    f"the translation of the line that starts {line[:30]!r} was cut at the limit "
                    "of its length",
                    stacklevel=3,
                )
            joined = (" ".join(beam[rank].subwords for beam in beams) for rank in range(count))
            translations.append(list(map(self._data.decode, joined)))
        return translations


def _search_flags(beam: int | None, lenpen: float | None) -> list[str]:
    if beam is not None and not (isinstance(beam, numbers.Integral) and beam >= 1):
        raise OptionError("--beam", beam, "give a whole number of 1 or more")
    if lenpen is not None and not (isinstance(lenpen, numbers.Real) and abs(lenpen) <= 10):
        raise OptionError("--lenpen", lenpen, "give a number from -10 to 10")
    given = {"--beam": beam, "--lenpen": lenpen}
    return [f"{flag}={value}" for flag, value in given.items() if value is not None]
