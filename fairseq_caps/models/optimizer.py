"""`--optimizer muon`."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from torch import Tensor, nn

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.training.muon import Muon, matrix_shape

NAME = "muon"


@dataclass
class MuonConfig(FairseqDataclass):
    muon_momentum: float = field(default=0.95, metadata={"help": "momentum of the matrices"})
    weight_decay: float = field(default=0.0, metadata={"help": "of matrices and embeddings"})
    adam_betas: Any = field(default=(0.9, 0.98), metadata={"help": "for the other weights"})
    adam_eps: float = field(default=1e-8, metadata={"help": "for the other weights"})
    lr: Any = "${optimization.lr}"


@register_optimizer(NAME, dataclass=MuonConfig)
class FairseqMuon(FairseqOptimizer):
    """Muon for the weights that `mark_matrices` has marked, and AdamW for the rest."""

    def __init__(self, cfg: Any, params: Iterable[Tensor]) -> None:
        super().__init__(cfg)
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for weight in params:
            (matrices if getattr(weight, "param_group", None) == NAME else others).append(weight)
        self._optimizer = Muon(matrices, others, lr=cfg.lr[0], **self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return _read_options(self.cfg)

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        """Take the norm in a few launches. fairseq's takes one a weight, even with no clipping."""
        if max_norm > 0:
            return nn.utils.clip_grad_norm_(list(self.params), max_norm)
        grads = [weight.grad for weight in self.params if weight.grad is not None]
        return nn.utils.get_total_norm(grads)

    def load_state_dict(self, state_dict: Any, optimizer_overrides: Any = None) -> None:
        """Load the state, but keep the flags' options: torch would silently restore the stored."""
        super().load_state_dict(state_dict, self.optimizer_config | (optimizer_overrides or {}))


def _read_options(cfg: Any) -> dict[str, Any]:
    """Check Muon's flags, and return them by the names of its arguments."""
    betas = cfg.adam_betas
    try:
        first, second = map(float, ast.literal_eval(betas) if isinstance(betas, str) else betas)
    except (SyntaxError, TypeError, ValueError):
        raise OptionError("--adam-betas", betas, "give two numbers, as in '(0.9, 0.98)'") from None
    if not (0 <= first < 1 and 0 <= second < 1):
        raise OptionError("--adam-betas", betas, "each must be 0 or more, and below 1")
    if not 0 <= cfg.muon_momentum < 1:
        raise OptionError("--muon-momentum", cfg.muon_momentum, "must be 0 or more, and below 1")
    if not cfg.weight_decay >= 0:
        raise OptionError("--weight-decay", cfg.weight_decay, "must be 0 or more")
    return {
        "momentum": cfg.muon_momentum,
        "weight_decay": cfg.weight_decay,
        "betas": (first, second),
        "eps": cfg.adam_eps,
    }


def check_whole_weights(common: Any, distributed: Any) -> None:
    """Refuse the flags under which an optimiser gets no whole matrices in fp32."""
    refused = {
        "--memory-efficient-fp16": common.memory_efficient_fp16,
        "--memory-efficient-bf16": common.memory_efficient_bf16,
        "--ddp-backend fully_sharded": distributed.ddp_backend == "fully_sharded",
        "--zero-sharding os": distributed.zero_sharding == "os",
    }
    for flag in filter(refused.get, refused):
        raise UsageError(f"--optimizer muon needs each matrix whole and in fp32; leave out {flag}")


def mark_matrices(model: nn.Module) -> None:
    """Give Muon every matrix inside the model's layers, a merger's like any other.

    Embeddings and the output layer stay with Adam, since their rows are words and not directions.
    fairseq hands an optimiser no names, but copies `param_group` to the fp32 weights of `--fp16`.
    """
    for name, module in model.named_modules():
        if "layers" in name.split(".") and not isinstance(module, nn.Embedding):
            for weight in module.parameters(recurse=False):
                if min(matrix_shape(weight)) > 1:
                    vars(weight)["param_group"] = NAME
