"""One adapter for each library. PyTorch and JAX load only when the user's function needs them."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..nests import leaves
from ..subject import Subject, named_by
from .pair import Pair

ADAPTERS = {"minicnn": "engine", "torch": "pytorch", "jax": "jax_arrays", "jaxlib": "jax_arrays"}
OLDEST = {"pytorch": ("torch", (2, 7)), "jax_arrays": ("jax", (0, 8))}


def subject_of(
    f: Callable[..., Any], inputs: Sequence[Any], seed: int, backward: Any = None
) -> Subject:
    """The inputs tell the library. If they are plain arrays, what f mentions does."""
    if backward:
        return Pair(f, backward, inputs, seed)
    given = list(leaves(tuple(inputs)).values())
    if "jax" in sys.modules:  # it knows containers of its own
        given = [y for x in given for y in (x, *sys.modules["jax"].tree_util.tree_leaves(x))]
    adapter = _adapter(given) or _adapter([f, *named_by(f).values()]) or "engine"
    if adapter in OLDEST:
        name, oldest = OLDEST[adapter]
        version = importlib.import_module(name).__version__
        if tuple(map(int, version.split(".")[:2])) < oldest:
            raise ImportError(f"the checks need {name} {oldest[0]}.{oldest[1]}, not {version}")
    return importlib.import_module(f"{__name__}.{adapter}").Adapter(f, inputs, seed)


def _adapter(things: Iterable[Any]) -> str | None:
    packages = {module.partition(".")[0] for x in things for module in _modules(x)}
    return next((ADAPTERS[name] for name in ADAPTERS if name in packages), None)


def _modules(x: Any) -> list[str]:
    """Where x and its base classes come from."""
    if inspect.ismodule(x):
        return [x.__name__]
    bases = (x if isinstance(x, type) else type(x)).__mro__
    return [str(getattr(y, "__module__", "")) for y in (*bases, *[x] * inspect.isroutine(x))]
