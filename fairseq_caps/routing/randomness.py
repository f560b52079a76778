"""Random numbers for a merger that leave the rest of the model's as they would have been."""

import contextlib
import zlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn


@contextlib.contextmanager
def side_stream(device: torch.device, salt: int = 0) -> Iterator[None]:
    """Draw random numbers without moving torch's generator for `device`, or repeating its next.

    The draws follow from that generator's state alone, so resuming and recomputing give them again.
    """
    on_gpu = device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
    state = generator.get_state()
    generator.manual_seed(zlib.crc32(state.numpy().tobytes(), salt))
    try:
        yield
    finally:
        generator.set_state(state)


def keep_on_side_stream(module: nn.Module, salt: int) -> None:
    """Put the module's draws in training on a side stream.

    The caller must seed each step, as fairseq does, or the draws would repeat.
    """
    hooks = _Hooks(salt)
    module.register_forward_pre_hook(hooks.enter)
    module.register_forward_hook(hooks.leave, always_call=True)


class _Hooks:
    def __init__(self, salt: int) -> None:
        self._salt, self._open = salt, contextlib.ExitStack()

    def enter(self, module: nn.Module, args: tuple[Tensor, ...]) -> None:
        if module.training and args:
            self._open.enter_context(side_stream(args[0].device, self._salt))

    def leave(self, *_: object) -> None:
        self._open.close()
