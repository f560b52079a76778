"""Where fairseq's back end does each thing that the runner asks of it."""

from fairseq_caps.experiment.backends.base import Backend
from fairseq_caps.experiment.backends.fairseq import (
    checkpoints,
    commands,
    extending,
    lengths,
    preflight,
    training,
    trial,
)
from fairseq_caps.experiment.backends.fairseq.model import load_model


class FairseqBackend(Backend):
    check = staticmethod(preflight.check)
    check_decoding = staticmethod(preflight.check_decoding)
    check_data = staticmethod(lengths.check_data)

    train = staticmethod(training.train)
    why_not_extendable = staticmethod(extending.why_not_extendable)
    can_stop_sooner = staticmethod(extending.can_stop_sooner)
    prepare_extension = staticmethod(extending.prepare_extension)

    load = staticmethod(load_model)
    export_weights = staticmethod(checkpoints.export_weights)

    shell_commands = staticmethod(commands.shell_commands)
    time_training = staticmethod(trial.time_training)
    updates_made = staticmethod(trial.updates_made)
    gpu_bytes_if_small = staticmethod(trial.gpu_bytes_if_small)
