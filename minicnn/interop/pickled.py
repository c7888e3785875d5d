"""Opening a PyTorch checkpoint without running any code that it names."""

import pickletools
import re
import zipfile
from pathlib import Path
from typing import IO, Any

SAFE_FROM = 2, 10  # before it, a crafted file could run code in spite of weights_only


def read_checkpoint(path: Path) -> tuple[Any, list[dict[str, Any]]]:
    """What the file holds, and the attributes of each of its objects that is not a tensor.

    PyTorch builds tensors and plain data only. Every other class, be it a meter, a namespace of
    settings or a NumPy array, gets a stand-in that does nothing.
    """
    try:
        import torch
    except ImportError:
        raise ValueError("install PyTorch to open it, or give a .safetensors file") from None
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < SAFE_FROM:
        raise ValueError(
            f"PyTorch {torch.__version__} cannot open it safely: install 2.10 or later, "
            "or give a .safetensors file"
        )
    attributes = []

    class StandIn:
        def __init__(self, *arguments: Any) -> None:
            pass

        def __setstate__(self, state: Any) -> None:
            attributes.extend([state] if isinstance(state, dict) else [])

    try:
        stand_ins = [
            ((lambda *_: {}) if name == "collections.defaultdict" else StandIn, name)
            for name in _named_classes(path)
            if not name.startswith("torch.") and name != "collections.OrderedDict"
        ]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True), attributes
    except Exception as error:
        raise ValueError("it is damaged, or not a checkpoint of tensors and settings") from error


def _named_classes(path: Path) -> set[str]:
    def scan(file: IO[bytes]) -> list[str]:
        return [str(name) for code, name, _ in pickletools.genops(file) if code.name == "GLOBAL"]

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = scan(
                archive.open(next(n for n in archive.namelist() if n.endswith("data.pkl")))
            )
    else:
        with path.open("rb") as file:  # before PyTorch 1.6: three short pickles, then the content
            names = [name for _ in range(4) for name in scan(file)]
    spelt = {name.replace(" ", ".").replace("__builtin__", "builtins") for name in names}
    return spelt | {"builtins.int", "builtins.str"}  # which the files call long and unicode
