"""A trained model on one set: its translation, its length penalty, and its loss."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fairseq_caps import files, scoring
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.display import progress
from fairseq_caps.experiment.launch import commands, feed, process
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store import logs, plugins, records, scores
from fairseq_caps.experiment.store.training import LOSSES, SCORES, Training
from fairseq_caps.models.patches.search import limits_reached
from fairseq_caps.scoring.inputs import Document
from fairseq_caps.text.generated import Scored, parse_scored


@dataclass
class Decoding:
    training: Training
    data: Prepared
    chosen: EvalSet
    slot: Slot
    generator: process.Generator
    tick: Callable[[], None]

    def complete(self) -> None:
        training, name = self.training, self.chosen.name
        if training.diverged and not training.has_translated(name):
            self._write(records.Decoding(sentences_per_second=None), [""] * self.chosen.segments)
        elif not training.has_translated(name):
            with feed.for_set(training, self.data, self.chosen, pairs=False) as sources:
                self._translate(sources)
        is_tested = training.config.is_loss_tested(name, self.data.valid.name)
        is_tested &= not training.afterwards  # the loss does not depend on the search
        # A finished run may have had its models deleted.
        if is_tested and not training.has_losses(name) and training.model.exists():
            with feed.for_set(training, self.data, self.chosen, pairs=True) as pairs:
                self._score_references(pairs)

    def _translate(self, sources: feed.Feed) -> None:
        training, chosen, rows = self.training, self.chosen, sources.rows
        decode, log = training.config.recipe.decode, str(training.output(chosen.name, "log"))
        in_pieces = [line for line, count in enumerate(rows, 1) if count > 1]
        record = records.Decoding(sentences_per_second=None, in_pieces=in_pieces)
        chooses_penalty = decode.length_penalties and chosen == self.data.valid
        if chooses_penalty:
            given = commands.whole_beam(decode.flags)
        else:
            given = training.decode_flags(self.data.valid.name)
        printed = self._generate(sources, "translating", given, "log")
        beams = parse_scored(printed, log, expected=sum(rows))
        best = [beam[0] for beam in beams]
        if chooses_penalty:
            penalties = sorted(decode.length_penalties)
            bleu = self._bleu({one: self._plain(_best(beams, one), rows) for one in penalties})
            record.length_penalty = max(bleu, key=lambda one: (bleu[one], -abs(one - 1)))
            record.bleu_by_length_penalty = list(bleu.items())
            best = _best(beams, record.length_penalty)
        lines = [line for line, count in enumerate(rows, 1) for _ in range(count)]
        limits = limits_reached(printed).items()
        record.cut = sorted({lines[row] for row, limit in limits if best[row].length > limit})
        record.sentences_per_second = logs.sentences_per_second(printed)
        self._write(record, self._plain(best, rows))

    def _write(self, record: records.Decoding, lines: list[str]) -> None:
        training, name = self.training, self.chosen.name
        training.translations.mkdir(parents=True, exist_ok=True)
        training.output(name, SCORES).unlink(missing_ok=True)  # of another translation
        record.write(training.output(name, "json"))
        files.write_text(training.output(name), "".join(f"{line}\n" for line in lines))

    def _plain(self, outputs: Iterable[Scored], rows: list[int]) -> list[str]:
        left = (one.text for one in outputs)
        return [self.data.decode(" ".join(itertools.islice(left, count))) for count in rows]

    def _bleu(self, texts: dict[float, list[str]]) -> dict[float, float]:
        runs = {"penalties": [Document(str(one), lines) for one, lines in texts.items()]}
        scored = scores.score_texts(self.training.config, self.data, self.chosen, runs)
        return dict(zip(texts, scoring.compare_scores(scored).systems[0].bleu_seeds, strict=True))

    def _score_references(self, pairs: feed.Feed) -> None:
        training, name = self.training, self.chosen.name
        if not any(pairs.rows):
            return progress.say(f"warning: all pairs of {name} are too long for a loss")
        given = commands.scoring_references(training.config.recipe.decode.flags)
        printed = self._generate(pairs, "scoring", given, "loss.log")
        log = training.output(name, "loss.log")
        scored = parse_scored(printed, str(log), expected=sum(pairs.rows))
        # Here fairseq's score is always the mean over the tokens.
        found = ((round(-one.score * one.length, 4), one.length) for one, *_ in scored)
        sentences = [next(found) if count else (0.0, 0) for count in pairs.rows]
        if not all(math.isfinite(bits) for bits, _ in sentences):
            return progress.say(f"warning: the loss of {training} on {name} is not a number")
        records.Losses(sentences=sentences).write(training.output(name, LOSSES))
        log.unlink()

    def _generate(self, fed: feed.Feed, doing: str, given: Flags, suffix: str) -> list[str]:
        """The lines that fairseq-generate printed."""
        training = self.training
        plugins.verified(training.root, plugins.needed_by(training))
        log = training.output(self.chosen.name, suffix)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.unlink(missing_ok=True)
        stage = f"{doing} {self.chosen.name} with {training}"
        with progress.task(stage):
            given = given | fed.flags
            command = commands.generate(training, fed.split, self.slot, given, fed.data_bin)
            self.generator.run(command, log, stage, self.tick)
        return log.read_bytes().decode(errors="replace").split("\n")


def _best(beams: list[list[Scored]], penalty: float) -> list[Scored]:
    """What fairseq gives with that --lenpen, which only ranks the finished hypotheses."""
    return [max(beam, key=lambda one: one.score / one.length**penalty) for beam in beams]
