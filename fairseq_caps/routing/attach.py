"""A merger's settings and inputs, and putting it on an attention module."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.routing.merger import Merger, resolve_options
from fairseq_caps.routing.positions import Position

_current = threading.local()  # the input of the attention that this thread is in


@dataclass(frozen=True)
class MergerSpec:
    """A merger's class and settings: everything that defines it, except its weights."""

    kind: type[Merger]
    embed_dim: int
    num_heads: int
    options: tuple[tuple[str, Any], ...]
    keep_out_proj: bool

    @classmethod
    def of(
        cls,
        kind: type[Merger],
        embed_dim: int,
        num_heads: int,
        options: Mapping[str, Any],
        keep_out_proj: bool = False,
    ) -> "MergerSpec":
        try:
            resolved = asdict(resolve_options(kind.Options, embed_dim, num_heads, options))
        except UsageError:
            raise
        except ValueError as error:  # from the checks in a plugin's Options
            raise OptionError("routing", kind.name, str(error)) from error
        keep_out_proj = kind.keeps_projection or bool(keep_out_proj)
        return cls(kind, embed_dim, num_heads, tuple(resolved.items()), keep_out_proj)

    def build(self, projection: nn.Module | None = None, backend: str = "tuned") -> Merger:
        return self.kind(
            self.embed_dim,
            self.num_heads,
            projection=projection,
            keep_out_proj=self.keep_out_proj,
            backend=backend,
            **dict(self.options),
        )


def attach(attention: nn.Module, spec: MergerSpec, *, backend: str = "tuned") -> Merger:
    """Put a new merger in place of the attention's `out_proj`, which the attention must call."""
    attention.out_proj = merger = spec.build(attention.get_submodule("out_proj"), backend)
    if merger.reads_query:
        attention.register_forward_pre_hook(_note_query, with_kwargs=True)
        merger.register_forward_pre_hook(_add_query, with_kwargs=True)
    return merger


def _note_query(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    _current.query = kwargs["query"] if "query" in kwargs else args[0]


def _add_query(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    query, _current.query = getattr(_current, "query", None), None
    from_attention = query is not None and len(args) == 1 and not kwargs
    return ((*args, query), kwargs) if from_attention else None


class Inputs(NamedTuple):
    heads: Tensor
    query: Any = None  # None for a merger that does not read it


@contextlib.contextmanager
def watching(
    mergers: Mapping[Position, nn.Module], watch: Callable[[Position, Inputs], None]
) -> Iterator[None]:
    """Call `watch` with each merger's inputs, inside the pass, where it has its projection."""

    def hook(position: Position, _: object, args: tuple[Tensor, ...]) -> None:
        watch(position, Inputs(*args))

    with contextlib.ExitStack() as stack:
        for position, merger in mergers.items():
            stack.enter_context(merger.register_forward_pre_hook(functools.partial(hook, position)))
        yield
