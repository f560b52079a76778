"""The changes that this package makes to fairseq's behaviour; docs/development.md lists them.

They hold for stock architectures too, so that a baseline is run on the same terms.
"""

from fairseq_caps.models.patches import (  # noqa: F401
    batches,
    bfloat16,
    commands,
    layers,
    loading,
    optimizers,
    ranks,
    resuming,
    safe_loading,
    search,
)
