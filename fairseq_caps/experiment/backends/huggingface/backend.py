"""Where the back end for pretrained models does each thing that the runner asks of it."""

import shutil
from pathlib import Path

from fairseq_caps.experiment.backends.base import Backend, Model, SavedModel
from fairseq_caps.experiment.backends.huggingface import checks, inspecting, origin, training, trial
from fairseq_caps.experiment.backends.huggingface.model import HuggingFaceModel
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store import exported
from fairseq_caps.experiment.store.training import Training, list_trainer_checkpoints


class HuggingFaceBackend(Backend):
    check = staticmethod(checks.check)
    check_decoding = staticmethod(checks.check_decoding)
    check_data = staticmethod(checks.check_data)

    identify = staticmethod(origin.identify)
    copy_origin = staticmethod(origin.copy_origin)

    train = staticmethod(training.train)
    shell_commands = staticmethod(training.shell_commands)
    time_training = staticmethod(trial.time_training)

    why_not_inspectable = staticmethod(inspecting.why_not_inspectable)
    inspect = staticmethod(inspecting.inspect)

    def load(self, saved: SavedModel, search: Flags, *, cpu: bool = False) -> Model:
        return HuggingFaceModel(saved, search, cpu=cpu)

    def export(self, saved: SavedModel, folder: Path) -> None:
        shutil.copytree(saved.weights, folder / exported.ADAPTED)
        shutil.copytree(saved.vocabulary, folder / exported.PRETRAINED)

    def updates_made(self, training: Training) -> int:
        return max(list_trainer_checkpoints(training.checkpoints), default=0)
