"""The changes that this package makes to fairseq's behaviour; docs/patches.md lists them.

They hold for stock architectures too, so that a baseline is run on the same terms.
"""

from fairseq_caps.models.patches import (  # noqa: F401
    attention,
    batches,
    bfloat16,
    commands,
    evaluating,
    fused_encoder,
    loading,
    optimizers,
    ranks,
    resuming,
    saving,
    search,
    vocabulary,
)
