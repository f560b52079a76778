"""The fairseq adapter. Importing it registers the architectures and repairs fairseq."""

import importlib.util

from fairseq_caps import repairs

if importlib.util.find_spec("fairseq") is None:
    raise ModuleNotFoundError(
        "fairseq is not installed; on Python 3.10, get it from conda-forge (environment.yml)",
        name="fairseq",
    )
repairs.import_fairseq_quietly()

from fairseq_caps.models import architectures, checkpoints  # noqa: E402, F401
from fairseq_caps.models.caps_transformer import CapsTransformerModel  # noqa: E402

repairs.keep_last_batch()
repairs.keep_batches_on_resume()
repairs.allow_checkpoint_classes()
repairs.check_before_resuming(checkpoints.check_resume)
repairs.name_unreadable_checkpoints(checkpoints.explain_failure)
repairs.default_validation_task()
repairs.pass_on_usage_errors()

__all__ = ["CapsTransformerModel"]
