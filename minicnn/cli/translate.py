"""Using a translator."""

import json as json_format
from typing import Any

from ..seq2seq import Translator
from ..seq2seq.search import check_beam
from ..text import read_pairs
from .lines import Report, answer_lines
from .options import PAIRS, Add, Commands


def declare(commands: Commands) -> None:
    add = commands.add(translate, "folder file --device --encoding")
    add_search(add)
    add("--attention", metavar="PICTURE", help="draw the first sentence's attention: .png or .svg")

    add = commands.add(evaluate, "folder --device --encoding")
    add_search(add)
    add("pairs", **PAIRS)
    add("--tokenize", choices=("13a", "none", "intl", "char", "zh"), help="for BLEU (default: 13a)")
    add("--json", action="store_true", help="print one JSON object")


def add_search(add: Add) -> None:
    add("--beam", type=int, metavar="N", help="hypotheses kept; 1 is greedy (default: 5)")
    add("--batch-size", type=int, metavar="N", help="most sentences translated at a time")


def translate(
    folder: str,
    file: str,
    beam: int = 5,
    batch_size: int | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    attention: str | None = None,
) -> bool:
    """translate a file or standard input: one line out for each line in"""
    check_beam(beam)
    translator = Translator.load(folder, device)

    def answer(lines: list[str], report: Report) -> list[str]:
        nonlocal attention
        found = translator.translate(lines, beam, batch_size, report.left_blank, report.progress)
        if attention and (first := next((a for a, b in zip(lines, found) if b), None)):
            from .. import plots

            plots.attention(*translator.attention(first, beam)).savefig(attention)
            attention = None
        return found

    return answer_lines(file, encoding, "translating", answer)


def evaluate(
    folder: str,
    pairs: list[str],
    json: bool = False,
    device: str | None = None,
    encoding: str = "utf-8",
    **options: Any,
) -> bool:
    """score a model by BLEU, chrF and exact matches, all out of 100"""
    translator, loaded = Translator.load(folder, device), read_pairs(pairs, encoding)
    report = Report("translating", len(loaded))
    with report.bar:
        scores = translator.evaluate(
            loaded, on_too_long=report.left_blank, progress=report.progress, **options
        )
    table = "\n".join(f"{name:12}{value:6.2f}" for name, value in scores.items())
    print(json_format.dumps(scores) if json else table)
    return report.failed
