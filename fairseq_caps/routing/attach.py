"""Putting a merger on any attention module, and recording what goes into it."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, TypeVar

from torch import Tensor, nn

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.routing.merger import Merger, resolve_options

_Key = TypeVar("_Key")

_current = threading.local()  # the input of the attention that this thread is in


@dataclass(frozen=True)
class MergerSpec:
    """A merger before it has weights. Those of equal specs compute the same function."""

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
        except ValueError as error:  # from the checks of a user's own options
            raise OptionError("routing", kind.name, str(error)) from error
        keeps = kind.keeps_projection or bool(keep_out_proj)
        return cls(kind, embed_dim, num_heads, tuple(resolved.items()), keeps)

    def build(self, projection: nn.Module | None = None, backend: str = "tuned") -> Merger:
        return self.kind(
            self.embed_dim,
            self.num_heads,
            projection=projection,
            keep_out_proj=self.keep_out_proj,
            backend=backend,
            **dict(self.options),
        )


def attach(
    attention: nn.Module,
    spec: MergerSpec,
    *,
    backend: str = "tuned",
    projection: str = "out_proj",
    query: str = "query",
) -> Merger:
    """Put a new merger in place of the submodule `projection`, which `attention` must call.

    The merger's query is the attention's keyword argument named `query`, or else its first.
    """
    merger = spec.build(attention.get_submodule(projection), backend)
    attention.set_submodule(projection, merger)
    if merger.reads_query:
        attention.register_forward_pre_hook(functools.partial(_note_query, query), with_kwargs=True)
        merger.register_forward_pre_hook(_add_query, with_kwargs=True)
    return merger


def _note_query(name: str, _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    _current.query = kwargs[name] if name in kwargs else args[0]


def _add_query(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    query, _current.query = getattr(_current, "query", None), None
    from_attention = query is not None and len(args) == 1 and not kwargs
    return ((*args, query), kwargs) if from_attention else None


class Inputs(NamedTuple):
    heads: Tensor
    query: Any = None  # for a merger that does not read it


@contextlib.contextmanager
def record_inputs(mergers: Mapping[_Key, nn.Module]) -> Iterator[dict[_Key, Inputs]]:
    """Yield a table that holds each merger's latest inputs, gradients and all, once it has run."""
    seen: dict[_Key, Inputs] = {}

    def keep(key: _Key, _: object, args: tuple[Tensor, ...]) -> None:
        seen[key] = Inputs(*args)

    with contextlib.ExitStack() as hooks:
        for key, merger in mergers.items():
            hooks.enter_context(merger.register_forward_pre_hook(functools.partial(keep, key)))
        yield seen
