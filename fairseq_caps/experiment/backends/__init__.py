"""The toolkits that train and translate. `base.py` has what the runner asks of one."""

from fairseq_caps.experiment.backends.base import Backend


def get_backend() -> Backend:
    """Give fairseq's back end, the only one so far. The first call imports torch and fairseq."""
    from fairseq_caps.experiment.backends.fairseq.backend import FairseqBackend

    return FairseqBackend()
