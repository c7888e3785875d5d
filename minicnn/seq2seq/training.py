"""Translation as a task for the training loop."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from .. import training
from ..backend import Array, ranks, seeded
from ..models import ConvS2S
from ..text import Batch, Columns, Corpus, File, Pair, read_alike
from ..training import Folder, Task
from ..training.console import log
from . import storage
from .data import Dataset, learn_tokenizers
from .recipes import PRESETS, Recipe, further
from .step import consistent_loss, inputs, mean_loss, summed_loss
from .translator import Translator


def train(
    train: Corpus,
    valid: Corpus,
    out: File,
    preset: str | None = None,
    *,
    init: File | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    columns: Columns = None,
    **options: Any,
) -> Translator:
    """Train a ConvS2S, keep it in the folder `out`, and return the best model so far.

    `train` and `valid` are each two files, one table, or a list of pairs. With `init`, the run
    starts from that folder's model, and has its shape and tokenisers, and a gentler schedule unless
    a preset is named. `options` replace fields of the preset (see `Recipe`), but for these:

    - `max_steps`: end after exactly so many updates in all, and not with the schedule.
    - `save_every`: updates between checkpoints; 250 by default.
    - `resume`: go on from the folder's checkpoint, if any.
    - `overwrite`: replace the folder's model, once the run has ended.
    """
    pairs = read_alike({"training": train, "validation": valid}, encoding, columns)
    data: dict[str, Any] = {name: list(filter(all, listed)) for name, listed in pairs.items()}
    presets, origin = PRESETS, None if init is None else Folder(init, storage.KIND)
    if origin:
        first = Translator(**storage.read(origin))
        _check_shape(first, origin, options)
        presets = PRESETS if preset else {"": further(first.model.config)}
        data["initial model's"] = sorted(origin.weights.items())
    task = functools.partial(Translation, pairs, origin)
    training.train(task, storage.KIND, presets, data, out, preset, device=device, **options)
    return Translator.load(out, device)


class Translation(Task):
    def __init__(
        self,
        pairs: dict[str, list[Pair]],
        origin: Folder | None,
        recipe: Recipe,
        stored: Folder | None,
    ) -> None:
        if folder := stored or origin:
            translator = Translator(**storage.read(folder, dropout=recipe.dropout))
        else:
            translator = untrained(pairs["training"], recipe)
        if recipe.len_penalty is not None:
            translator.len_penalty = recipe.len_penalty
        self.translator, self.recipe, self.model = translator, recipe, translator.model
        self.data, valid = (Dataset(*named, translator, recipe) for named in pairs.items())
        self.valid_batches = [valid.batch(group) for group in valid.groups()]
        self.valid_pairs = [pairs["validation"][i] for i in valid.usable]
        if ranks.rank() == 0:
            log.info(f"{len(self.data.usable):,} pairs")
        self.loss, self.contents = summed_loss, translator.contents()
        self.width, self.epoch = translator.model.config.embed_dim, len(self.data.groups())
        self.settings = {
            "smoothing": recipe.label_smoothing,
            "scale_encoder_gradient": recipe.scale_encoder_gradient,
        }
        if recipe.consistency:
            self.loss, self.settings["consistency"] = consistent_loss, recipe.consistency

    def batches(self, start: int) -> Iterator[Batch]:
        return self.data.endless(self.recipe.seed, start)

    def prepare(self, shard: Batch) -> tuple[Array, ...]:
        return inputs(shard, self.recipe.word_dropout, twice=self.recipe.consistency > 0)

    def measure(self) -> dict[str, float]:
        result = {"loss": mean_loss(self.translator.model, self.valid_batches)}
        if (name := self.recipe.keep_best) != "loss" and math.isfinite(result["loss"]):
            result[name] = self.translator.evaluate(self.valid_pairs, beam=1)[name]
        return result


def _check_shape(translator: Translator, origin: Folder, options: dict[str, Any]) -> None:
    """The preset's shape yields to the initial model's, but one that was asked for must agree."""
    config = translator.model.config
    fixed = vars(config) | vars(translator) | {"attention": config.attends}
    fixed |= {"tokenizer": translator.source.kind, "target_tokenizer": translator.target.kind}
    fixed |= {"out_embed_dim": config.out_embed_dim or config.embed_dim}
    asked = training.checked(Recipe, {name: options[name] for name in options if name in fixed})
    for name, value in asked.items():
        if name not in ("dropout", "len_penalty") and value not in (None, fixed[name]):
            raise ValueError(f"{name} is {fixed[name]} in {origin.path}, so it cannot be {value}")


def untrained(pairs: list[Pair], recipe: Recipe) -> Translator:
    source, target = learn_tokenizers(pairs, recipe)
    with seeded(recipe.seed):
        model = ConvS2S(len(source), len(target), **recipe.model_options())
    return Translator(model, source, target, recipe.lowercase_source, recipe.reverse_target)
