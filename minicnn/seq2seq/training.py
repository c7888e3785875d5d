"""Starting or resuming a training run."""

import dataclasses
from pathlib import Path
from typing import Any

from ..backend import default_device, ranks, seeded, to_device, using_device
from ..models import ConvS2S
from ..text import Corpus, File, Pair, read_pairs
from . import checkpoint, files
from .checkpoint import Progress
from .data import fingerprint, learn_tokenizers
from .loop import Run
from .recipes import PRESETS, Recipe
from .translator import Translator


def train(
    train: Corpus,
    valid: Corpus,
    out: File,
    preset: str | None = None,
    *,
    max_steps: int | None = None,
    save_every: int = 250,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    encoding: str = "utf-8",
    **settings: Any,
) -> Translator:
    """Train a ConvS2S, keep it in the folder `out`, and return the best model so far.

    `train` and `valid` are each two files, one tab-separated file, or a list of pairs. `settings`
    replace fields of the preset (see `Recipe`). The run ends with its schedule, or after exactly
    `max_steps` updates in all. With `resume` it goes on from the folder's checkpoint, if any.
    """
    out, device = Path(out), device or default_device()
    if preset is not None and preset not in PRESETS:
        raise ValueError(f"the preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    if (max_steps or 0) < 0 or save_every < 1:
        raise ValueError("max_steps cannot be negative, and save_every must be at least 1")
    with ranks.job(device), using_device(device):
        to_device(0, device)  # a missing GPU is reported before any work
        if resume and any((out / name).exists() for name in (files.CHECKPOINT, files.WEIGHTS)):
            arrays, stored = checkpoint.load(out)
        else:
            arrays, stored = {}, None
            files.check_free(out, overwrite)
        base = stored.recipe if stored and preset is None else PRESETS[preset or "iwslt"]
        recipe = dataclasses.replace(base, **settings)
        pairs = {"training": read_pairs(train, encoding), "validation": read_pairs(valid, encoding)}
        progress = Progress(recipe, {name: fingerprint(data) for name, data in pairs.items()})
        if stored:
            stored.check_same_run(progress)
        # A run that stopped before its first update may have left nothing but its checkpoint.
        begun = stored is not None and stored.step > 0
        translator = (
            Translator.load_settings(out) if begun else untrained(pairs["training"], recipe)
        )
        translator.model.to(device)
        run = Run(out, translator, stored or progress, pairs)

        ranks.gather(None)  # nothing is written until every rank has accepted everything
        if stored:
            checkpoint.restore(out, arrays, run.model, run.optimizer, stored.step)
        elif run.writes:
            checkpoint.save(files.claim_folder(out, overwrite), run.model, run.optimizer, progress)
        if run.writes and not begun:
            translator.save_settings(out)
        del arrays
        run.continue_to(max_steps, save_every)
    return Translator.load(out, device)


def untrained(pairs: list[Pair], recipe: Recipe) -> Translator:
    source, target = learn_tokenizers(pairs, recipe)
    with seeded(recipe.seed):
        model = ConvS2S(len(source), len(target), **recipe.model_options())
    return Translator(model, source, target, recipe.lowercase_source, recipe.reverse_target)
