"""The `op` decorator, which does the bookkeeping for every differentiable function."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, overload

from ..backend import Array, freeze, setting
from .contract import Contract
from .graph import Backward, Node
from .tensors import Tensor

OpResult: TypeAlias = tuple[Array, Backward]


class Call(NamedTuple):
    """What `watch` shows of one op call: enough to repeat it."""

    op: Callable[..., Any]
    inputs: tuple[Any, ...]  # as the caller gave them
    arrays: list[Array]  # as the op saw them
    options: dict[str, Any]
    output: Tensor
    extras: tuple[Any, ...]


_recording = ContextVar("recording", default=True)
_watchers: ContextVar[tuple[Callable[[Call], None], ...]] = ContextVar("watchers", default=())
is_recording, watchers = _recording.get, _watchers.get


def recording(enabled: bool) -> Any:
    return setting(_recording, enabled)


def no_grad() -> Any:
    """A block, or a decorator, inside which ops record no graph."""
    return recording(False)


def watch(watcher: Callable[[Call], None]) -> Any:
    """A block inside which `watcher` sees every op call."""
    return setting(_watchers, (*watchers(), watcher))


@overload
def op(forward: Callable[..., OpResult]) -> Callable[..., Tensor]: ...
@overload
def op(forward: Callable[..., tuple[Any, ...]]) -> Callable[..., Any]: ...
def op(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function of arrays that knows its own derivative into a function of tensors.

    `forward(xp, *arrays, **constants)` returns `(y, backward, *extras)`. Given g = ∂loss/∂y,
    `backward(g)` returns one gradient for each input (None for integers, booleans and None). The
    caller gets a tensor, or `(tensor, *extras)`. Neither pass may write to its inputs.

        @op
        def square(xp, x):
            return x * x, lambda g: (2 * x * g,)
    """
    contract = Contract(forward)

    @functools.wraps(forward)
    def call(*inputs: Any, **options: Any) -> Any:
        inputs, options = contract.bind(inputs, options)
        sources = [x.source if isinstance(x, Tensor) else None for x in inputs]
        recorded = is_recording() and any(source is not None for source in sources)
        xp, arrays, precision = contract.arrays(inputs, copy=recorded)
        try:
            result = contract.forward(xp, *arrays, **options)
        except Exception as error:
            error.add_note(f"in the op {contract.name!r}")
            raise
        y, backward, extras = contract.output(xp, result, inputs, precision), result[1], result[2:]
        has_gradient = recorded and y.dtype.kind in "fc"
        output = Tensor.wrap(y, Node(contract.name, backward, sources, y) if has_gradient else None)
        for watcher in watchers():
            watcher(Call(call, inputs, arrays, options, output, extras))
        return (output, *map(freeze, extras)) if extras else output

    vars(call).update(contract=contract, __signature__=contract.signature)
    return call


def raw(function: Callable[..., Any]) -> Callable[..., Any]:
    """An op as it was written, on arrays and with no graph: for use inside another op."""
    return function.__wrapped__  # type: ignore[attr-defined]
