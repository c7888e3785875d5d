"""Arrays inside lists, tuples, dicts and dataclasses, each under a name such as `input 0['w']`."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any


def map_leaves(change: Callable[[str, Any], Any], x: Any, name: str = "") -> Any:
    """x with each leaf replaced by change(name, leaf). A container is copied only if it changes."""
    if isinstance(x, Mapping):
        old, label = dict(x), "{}[{!r}]"
    elif isinstance(x, (tuple, list)) and not is_list_of_numbers(x):
        fields = getattr(x, "_fields", None)
        old, label = dict(zip(fields or range(len(x)), x)), "{}.{}" if fields else "{}[{}]"
    elif isinstance(x, SimpleNamespace):
        old, label = vars(x), "{}.{}"
    elif dataclasses.is_dataclass(type(x)):
        old, label = {f.name: getattr(x, f.name, None) for f in dataclasses.fields(x)}, "{}.{}"
    else:
        return change(name, x)
    new = {key: map_leaves(change, item, label.format(name, key)) for key, item in old.items()}
    return x if all(new[key] is old[key] for key in old) else _rebuilt(x, new)


def leaves(x: Any, name: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    map_leaves(found.setdefault, x, name)
    return found


def is_list_of_numbers(x: Any) -> bool:
    """Such a list stands for one array."""
    return type(x) is list and all(isinstance(y, numbers.Real) or is_list_of_numbers(y) for y in x)


def _rebuilt(x: Any, items: dict[Any, Any]) -> Any:
    kind: Any = type(x)
    if isinstance(x, (tuple, list)):
        return getattr(kind, "_make", kind)(items.values())
    if isinstance(x, Mapping) and not isinstance(x, MutableMapping):
        return kind(items)
    x = copy.copy(x)
    put = kind.__setitem__ if isinstance(x, Mapping) else object.__setattr__  # frozen or not
    for key, item in items.items():
        put(x, key, item)
    return x
