"""What moves a network's weights, and their moving average."""

import torch
from torch import nn

from fairseq_caps.training.muon import Muon
from fairseq_caps.vision.capsnet import CapsNet
from fairseq_caps.vision.networks import Network
from fairseq_caps.vision.settings import Settings


def build(network: Network, settings: Settings) -> torch.optim.Optimizer:
    """Build AdamW, or Muon for the hidden layers. A decoder and a CNN's logits stay with AdamW."""
    decay = settings.weight_decay
    if settings.optimizer == "adam":
        return torch.optim.AdamW(network.parameters(), weight_decay=decay, fused=True)
    filters = [layer.weight for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    if isinstance(network, CapsNet):
        matrices: list[torch.Tensor] = [network.weight]
    else:
        matrices = [layer.weight for layer in network.layers if isinstance(layer, nn.Linear)][:-1]
    hidden = {*filters, *matrices}
    others = [weight for weight in network.parameters() if weight not in hidden]
    return Muon(matrices, others, filters=filters, lr=settings.lr, weight_decay=decay)


@torch.no_grad()
def update_average(average: Network, network: Network, decay: float, step: int) -> None:
    """Move the average towards the weights after update `step`, counted from 1.

    Early on it looks back only a tenth of the steps, so the initial weights do not linger.
    """
    share = max(1 - decay, 10 / (step + 9))
    torch._foreach_lerp_(list(average.parameters()), list(network.parameters()), share)
