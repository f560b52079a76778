"""The toolkits that train and translate. `base.py` has what the runner asks of one."""

from importlib.util import find_spec

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.base import Backend
from fairseq_caps.experiment.spec.recipe import Pretrained

_FOR_PRETRAINED = ("transformers", "accelerate", "peft")


def get_backend(model: Pretrained | None = None) -> Backend:
    """Give the back end for a recipe's [model]; without one, fairseq's. This imports torch."""
    if model is None:
        from fairseq_caps.experiment.backends.fairseq.backend import FairseqBackend

        return FairseqBackend()
    if missing := [name for name in _FOR_PRETRAINED if not find_spec(name)]:
        raise UsageError(
            f"a pretrained model needs {', '.join(missing)}; install the extra [pretrained]"
        )
    from fairseq_caps.experiment.backends.huggingface.backend import HuggingFaceBackend

    return HuggingFaceBackend()
