"""Converting, training and using BERT."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import bert
from ..bert.language_model import filled
from .lines import Report, answer_lines
from .options import Commands, add_recipe, trees

TRAINING = "--out --max-steps --save-every --device --encoding --resume --overwrite"


def declare(commands: Commands) -> None:
    add = commands.add(convert_bert, "--out --overwrite")
    add("origin", metavar="NAME_OR_FOLDER", help="a name on Hugging Face, or a folder")

    add = commands.add(pretrain, TRAINING)
    add("--train", required=True, metavar="FILE", help="plain text")
    add("--valid", required=True, metavar="FILE", help="plain text")
    add("--preset", choices=bert.PRESETS, help="values for the options below (default: small)")
    add_recipe(add, bert.PretrainRecipe, trees=trees)

    add = commands.add(fill_mask, "folder file --device --encoding")
    add("--top", type=int, metavar="N", help="print JSON with the N best words for each mask")

    add = commands.add(finetune, f"folder --columns {TRAINING}")
    add("--train", required=True, metavar="FILE", help="a table of text and label, with a header")
    add("--valid", required=True, metavar="FILE", help="another such table")
    add("--epochs", type=float, metavar="N", help="(default: 2, and up to 20 of a small table)")
    add_recipe(add, bert.FinetuneRecipe, trees=trees)

    add = commands.add(classify, "folder file --device --encoding")
    add("--top", type=int, metavar="N", help="print JSON with the N likeliest labels")


def convert_bert(origin: str, out: str, overwrite: bool = False) -> None:
    """a published BERT, DistilBERT or UltraFastBERT"""
    from .. import interop

    interop.convert_bert(origin).save(out, overwrite, Path(origin).glob("*"))


def pretrain(**options: Any) -> None:
    """train an UltraFastBERT to guess hidden words of plain text"""
    bert.pretrain(**options)


def finetune(**options: Any) -> None:
    """teach a BERT to label texts, with trees in place of its dense layers if you wish"""
    bert.finetune(**options)


def fill_mask(
    folder: str,
    file: str,
    top: int | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
) -> None:
    """fill every [MASK]: one line out for each line in"""
    model = bert.LanguageModel.load(folder, device)

    def answer(lines: list[str], report: Report) -> list[str]:
        lines = [line.strip("\ufeff").removesuffix("\r") for line in lines]
        found = model.guess(lines, 1 if top is None else top, remarks(report))
        report.progress(len(lines))
        texts = list(map(filled, lines, found))
        if top is None:
            return texts
        masks = [[as_records("word", guesses) for guesses in line] for line in found]
        return [as_json({"text": t, "masks": m}) if t.strip() else "" for t, m in zip(texts, masks)]

    answer_lines(file, encoding, "filling", answer)


def classify(
    folder: str,
    file: str,
    top: int | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
) -> None:
    """print a label for each line"""
    if top is not None and top < 1:
        raise ValueError(f"--top must be at least 1, not {top}")
    model = bert.Classifier.load(folder, device)

    def answer(lines: list[str], report: Report) -> list[str]:
        found = model.probabilities(lines, remarks(report), report.progress)
        if top is None:
            return [next(iter(chances), "") for chances in found]
        return [as_json(as_records("label", [*p.items()][:top])) if p else "" for p in found]

    answer_lines(file, encoding, "classifying", answer)


def remarks(report: Report) -> Callable[[int, str], None]:
    return lambda n, text: print(f"minicnn: line {report.lines_before + n} {text}", file=sys.stderr)


def as_records(key: str, guesses: list[tuple[str, float]]) -> list[dict[str, Any]]:
    return [{key: name, "probability": float(f"{chance:.6g}")} for name, chance in guesses]


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
