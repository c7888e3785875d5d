"""A BERT together with its vocabulary, and its part of a model folder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, Self

from .. import nn, training
from ..autograd import no_grad
from ..backend import Array, default_device, keep_freed_memory, parallel_map, using_device
from ..models import BertConfig, UltraFastBERT
from ..text import File
from ..training import Contents, Folder, checked
from ..training.console import log
from ..training.files import CONFIG
from .batches import Rows
from .vocabulary import Learned, Published, Vocabulary

Remark = Callable[[int, str], None]  # is told a line's number, from 1, and what happened to it


def warn(number: int, remark: str) -> None:
    log.warning(f"line {number} {remark}")


class Reader(nn.Module):
    """What a language model and a classifier share."""

    kind: str

    def __init__(self, bert: UltraFastBERT, vocabulary: Vocabulary | None) -> None:
        self.bert, self._vocabulary = bert, vocabulary
        if vocabulary and vocabulary.size > bert.config.vocab:
            raise ValueError(f"{vocabulary.size} tokens do not fit a model of {bert.config.vocab}")

    @property
    def vocabulary(self) -> Vocabulary:
        if self._vocabulary is None:
            raise ValueError("this model has no tokeniser: convert it with its tokenizer.json")
        return self._vocabulary

    def rows(self, texts: Sequence[Sequence[int]], on_long: Remark = lambda *_: None) -> Rows:
        positions = self.bert.config.positions
        rows = Rows(texts, positions, self.vocabulary.before, self.vocabulary.after)
        for i, length in rows.long.items():
            about = f"has {length} tokens, more than the model's {positions} positions"
            on_long(i + 1, f"{about}: it is read in parts")
        return rows

    def over(self, rows: Rows, function: Callable[[Array], Any]) -> list[Any]:
        """function(group) for each group of rows: without gradients, a group on each core."""
        keep_freed_memory()
        with no_grad():
            return parallel_map(function, rows.groups(), self.device == "cpu")

    def options(self) -> dict[str, Any]:
        """The arguments of a subclass's constructor, after the first two."""
        return {}

    def altered(self, **changes: Any) -> Self:
        """A copy with changes to its `BertConfig`. Weights that no longer fit are left blank."""
        with nn.init.blank(), using_device(self.device):
            bert = UltraFastBERT(**vars(replace(self.bert.config, **changes)))
            new = type(self)(bert, self._vocabulary, **self.options())
        old = dict(self.named_parameters())
        for name, parameter in new.to(dtype=self.bert.embedding.weight.dtype).named_parameters():
            if old[name].shape == parameter.shape:
                parameter.adopt(old[name].data)
        return new.train(self.training)

    def contents(self) -> Contents:
        files = {self._vocabulary.file: self._vocabulary.stored} if self._vocabulary else {}
        return Contents(self.kind, {"model": asdict(self.bert.config), **self.options()}, files)

    def save(self, folder: File, overwrite: bool = False, inputs: Iterable[File] = ()) -> None:
        training.save(folder, self.contents(), self, overwrite, inputs)

    @classmethod
    def load(cls, folder: File | Folder, device: str | None = None) -> Self:
        """The model that a folder holds, in eval mode."""
        folder = folder if isinstance(folder, Folder) else Folder(folder, cls.kind)
        with folder.reading(CONFIG):
            options = dict(folder.settings)
            config = BertConfig(**checked(BertConfig, options.pop("model")))
        folder.check_shapes((f"bert.{name}", shape) for name, shape in shapes(config))
        vocabulary = None
        for kind in Learned, Published:
            if kind.file in folder.checksums:
                with folder.reading(kind.file) as path:
                    vocabulary = kind(path.read_bytes())
        with nn.init.blank(), using_device("cpu"):
            with folder.reading(CONFIG):
                reader = cls(UltraFastBERT(**vars(config)), vocabulary, **options)
            folder.load_into(reader)
        return reader.to(device or default_device()).eval()


def shapes(c: BertConfig) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Enough of the weights to hold every size in the settings."""
    yield "embedding.weight", (c.vocab, c.width)
    yield f"layers.{c.layers - 1}.dense.weight", (c.width, c.width)
    if c.classic:
        yield "positions", (c.positions, c.width)
    if c.trees:
        yield "layers.0.ffn.w_in", (c.trees * (2 ** min(c.depth, 62) - 1), c.width)
