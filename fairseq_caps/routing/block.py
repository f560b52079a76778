"""The capsule block, which joins attention heads in place of the output projection."""

import math

import torch
from torch import Tensor, nn

from fairseq_caps.routing import reference, tuned
from fairseq_caps.routing.settings import resolve_backend, resolve_settings


class CapsuleBlock(nn.Module):
    """Map the concatenated heads `u`, of shape `(..., embed_dim)`, to `u + FFN(route(u))`.

    Each token is routed on its own. The options are those of the `--caps-*` flags.

    Args:
        embed_dim: the model's width.
        num_heads: how many heads `u` holds, side by side.
        routing: `em`, `dynamic`, or `uniform` (the control, with no agreement).
        num_output: how many output capsules; by default `num_heads`.
        iterations: rounds of routing; `uniform` always makes one.
        ffn_dim: the FFN's inner width; by default `embed_dim`.
        keep_out_proj: pass the result through a linear `projection`, and start the FFN's last
            layer at zero, so that the block starts as that projection alone.
        em_temperature: divides the log-likelihood in the E step; by default the capsule size.
        backend: `tuned`, `reference`, `eager` or `compiled`. `FAIRSEQ_CAPS_BACKEND` overrides it.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        *,
        routing: str = "em",
        num_output: int | None = None,
        iterations: int = 3,
        ffn_dim: int | None = None,
        keep_out_proj: bool = False,
        em_temperature: float | None = None,
        backend: str = "tuned",
    ) -> None:
        super().__init__()
        self.backend = resolve_backend(backend)
        self.settings = settings = resolve_settings(
            embed_dim,
            num_heads,
            routing=routing,
            num_output=num_output,
            iterations=iterations,
            ffn_dim=ffn_dim,
            keep_out_proj=keep_out_proj,
            em_temperature=em_temperature,
        )
        head_dim, size = embed_dim // num_heads, embed_dim // settings.num_output
        # (h, k, l, D): one k by D matrix for each head and capsule, each Xavier-initialised.
        self.vote_weight = nn.Parameter(torch.empty(num_heads, head_dim, settings.num_output, size))
        bound = math.sqrt(6 / (head_dim + size))
        nn.init.uniform_(self.vote_weight, -bound, bound)
        self.fc1 = nn.Linear(embed_dim, settings.ffn_dim)
        self.fc2 = nn.Linear(settings.ffn_dim, embed_dim)
        for layer in (self.fc1, self.fc2):  # as fairseq starts the projection that they replace
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        if routing == "em":
            self.beta_a = nn.Parameter(torch.zeros(settings.num_output))
            self.beta_u = nn.Parameter(torch.zeros(settings.num_output))
        self.projection: nn.Module = nn.Identity()
        if keep_out_proj:
            self.projection = nn.Linear(embed_dim, embed_dim)
            nn.init.zeros_(self.fc2.weight)

    def forward(self, heads: Tensor) -> Tensor:
        width = self.settings.embed_dim
        if heads.shape[-1:] != (width,):
            raise ValueError(f"input of shape {tuple(heads.shape)}: its last size must be {width}")
        split = heads.reshape(-1, *self.vote_weight.shape[:2])  # (..., d) -> (n, h, k)
        capsules = self._route(split).reshape(heads.shape)  # (n, l, D) -> (..., d)
        return self.projection(heads + self.fc2(self.fc1(capsules).relu_()))

    def _route(self, heads: Tensor) -> Tensor:
        settings, device = self.settings, heads.device.type
        # Votes are made in the model's type, as a linear layer's output is, and routed in fp32.
        if torch.is_autocast_enabled(device):
            heads = heads.to(torch.get_autocast_dtype(device))
        weight = self.vote_weight.to(heads.dtype)
        betas = (self.beta_a, self.beta_u) if settings.routing == "em" else ()
        with torch.autocast(device, enabled=False):
            # Inside a caller's own torch.compile, the plain equations are what it can trace.
            if self.backend != "reference" and not torch.compiler.is_compiling():
                return tuned.route(heads, weight, betas, settings, self.backend)
            votes = torch.einsum("nhk,hkld->nhld", heads, weight)
            if settings.routing == "em":
                return reference.em_routing(
                    votes,
                    *betas,
                    iterations=settings.iterations,
                    temperature=settings.em_temperature,
                )
            return reference.dynamic_routing(votes, iterations=settings.iterations)

    def extra_repr(self) -> str:
        shown = {**vars(self.settings), "backend": self.backend}
        return ", ".join(f"{name}={value}" for name, value in shown.items() if value is not None)
