"""Attention on a GPU without cuDNN.

From torch 2.11 an H100 prefers cuDNN's, which builds a plan for each new shape. Batches of
sentences have hundreds of shapes, and torch's other kernels need no plan.
"""

import torch

torch.backends.cuda.enable_cudnn_sdp(False)
