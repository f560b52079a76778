"""A trained model on one set: its translation, its length penalty, and its loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from fairseq_caps import files, scoring
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.display import progress
from fairseq_caps.experiment.launch import commands, process
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store import logs, plugins, records, scores
from fairseq_caps.experiment.store.training import LOSSES, Training
from fairseq_caps.text.generated import Scored, parse_hypotheses, parse_scored


@dataclass
class Decoding:
    training: Training
    data: Prepared
    chosen: EvalSet
    slot: Slot
    tick: Callable[[], None]

    def complete(self) -> None:
        training, name = self.training, self.chosen.name
        if not training.has_translated(name):
            self._translate()
        is_tested = training.setup.is_loss_tested(name, self.data.valid.name)
        # A finished run may have had its models deleted.
        if is_tested and not training.has_losses(name) and training.model.exists():
            self._score_references()

    def _translate(self) -> None:
        training, chosen = self.training, self.chosen
        decode, log = training.setup.recipe.decode, str(training.output(chosen.name, "log"))
        record = records.Decoding(sentences_per_second=None)
        if decode.length_penalties and chosen == self.data.valid:
            printed = self._generate("translating", commands.whole_beam(decode.flags), "log")
            beams = parse_scored(printed, log, expected=chosen.segments)
            texts = {one: self._best(beams, one) for one in sorted(decode.length_penalties)}
            bleu = self._bleu(texts)
            record.length_penalty = max(bleu, key=lambda one: (bleu[one], -abs(one - 1)))
            record.bleu_by_length_penalty = list(bleu.items())
            lines = texts[record.length_penalty]
        else:
            printed = self._generate(
                "translating", training.decode_flags(self.data.valid.name), "log"
            )
            pieces = parse_hypotheses(printed, log, expected=chosen.segments)
            lines = list(map(self.data.decode, pieces))
        record.sentences_per_second = logs.sentences_per_second(printed)
        record.write(training.output(chosen.name, "json"))
        files.write_text(training.output(chosen.name), "".join(f"{line}\n" for line in lines))

    def _best(self, beams: list[list[Scored]], penalty: float) -> list[str]:
        """What fairseq gives with that --lenpen, which only ranks the finished hypotheses."""
        best = (max(beam, key=lambda one: one.score / one.length**penalty) for beam in beams)
        return [self.data.decode(one.text) for one in best]

    def _bleu(self, texts: dict[float, list[str]]) -> dict[float, float]:
        runs = {"penalties": list(texts.values())}
        scored = scores.score_texts(self.training.setup, self.data, self.chosen, runs)
        return dict(zip(texts, scoring.compare_scores(scored).systems[0].bleu_seeds, strict=True))

    def _score_references(self) -> None:
        training, name = self.training, self.chosen.name
        given = commands.scoring_references(training.setup.recipe.decode.flags)
        printed, log = (
            self._generate("scoring", given, "loss.log"),
            training.output(name, "loss.log"),
        )
        scored = parse_scored(printed, str(log), expected=self.chosen.segments)
        # Here fairseq's score is always the mean over the tokens.
        sentences = [(round(-one.score * one.length, 4), one.length) for one, *_ in scored]
        if not all(math.isfinite(bits) for bits, _ in sentences):
            return progress.say(f"warning: the loss of {training} on {name} is not a number")
        records.Losses(sentences=sentences).write(training.output(name, LOSSES))
        log.unlink()

    def _generate(self, doing: str, given: Flags, suffix: str) -> list[str]:
        """The lines that fairseq-generate printed."""
        training = self.training
        plugins.verified(training.root, plugins.needed_by(training))
        log = training.output(self.chosen.name, suffix)
        log.parent.mkdir(exist_ok=True)
        log.unlink(missing_ok=True)
        stage = f"{doing} {self.chosen.name} with {training}"
        with progress.task(stage):
            command = commands.generate(training, self.chosen.split, self.slot, given)
            process.run(command, log, stage, self.tick)
        return log.read_bytes().decode(errors="replace").split("\n")
