"""Settings, from a caller or from a JSON file, held to their declared types."""

import types
from collections.abc import Mapping
from typing import Any, get_args, get_origin, get_type_hints

NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def check_type(name: str, value: Any, kind: Any) -> Any:
    """The value, with tuples for its lists. `kind` is built of NAMES, tuple[...] and `| None`."""
    parts = get_args(kind)
    if isinstance(kind, types.UnionType):
        return None if value is None else check_type(name, value, parts[0])
    if get_origin(kind) is tuple:
        any_length = parts[-1] is ...
        if not isinstance(value, (list, tuple)) or not (any_length or len(value) == len(parts)):
            wanted = "a list" if any_length else f"a list of {len(parts)}"
            raise ValueError(f"{name} needs {wanted}, not {value!r}")
        kinds = parts[:1] * len(value) if any_length else parts
        return tuple(check_type(name, *pair) for pair in zip(value, kinds))
    if kind is bool and value in (0, 1):
        return bool(value)
    if isinstance(value, bool) or not isinstance(value, (int, float) if kind is float else kind):
        raise ValueError(f"{name} needs {NAMES.get(kind, kind.__name__)}, not {value!r}")
    return value


def checked(owner: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings`, each of which must be a field of the class `owner`, and of that field's type."""
    kinds = get_type_hints(owner)
    if unknown := settings.keys() - kinds.keys():
        raise ValueError(f"the key {min(unknown)!r} is unknown")
    return {name: check_type(name, value, kinds[name]) for name, value in settings.items()}
