"""Where fairseq's back end does each thing that the runner asks of it."""

from fairseq_caps.experiment.backends.base import Backend
from fairseq_caps.experiment.backends.fairseq import (
    commands,
    exporting,
    extending,
    inspecting,
    origin,
    preflight,
    training,
    trial,
)
from fairseq_caps.experiment.backends.fairseq.model import load_model


class FairseqBackend(Backend):
    check = staticmethod(preflight.check)
    check_decoding = staticmethod(preflight.check_decoding)
    check_data = staticmethod(preflight.check_data)

    identify = staticmethod(origin.identify)
    architecture_of = staticmethod(origin.architecture_of)
    copy_origin = staticmethod(origin.copy_origin)

    train = staticmethod(training.train)
    why_not_extendable = staticmethod(extending.why_not_extendable)
    can_stop_sooner = staticmethod(extending.can_stop_sooner)
    prepare_extension = staticmethod(extending.prepare_extension)

    load = staticmethod(load_model)
    export = staticmethod(exporting.export)
    why_not_inspectable = staticmethod(inspecting.why_not_inspectable)
    inspect = staticmethod(inspecting.inspect)

    shell_commands = staticmethod(commands.shell_commands)
    time_training = staticmethod(trial.time_training)
    updates_made = staticmethod(trial.updates_made)
    gpu_bytes_if_small = staticmethod(trial.gpu_bytes_if_small)
