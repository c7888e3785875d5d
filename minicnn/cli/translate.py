"""Using a translator."""

import argparse
import json as json_format
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..seq2seq import Translator
from ..seq2seq.copying import Encode
from ..seq2seq.scoring import BLEU_TOKENIZERS
from ..text import UNK, read_pairs
from .lines import Report, answer_lines
from .options import Add, Commands


def declare(commands: Commands) -> None:
    add = commands.add(translate, "folder file --device --encoding --ensemble")
    add_search(add)
    add("--n-best", type=int, metavar="N", help="up to N translations of each line, as JSON")
    add("--json", action="store_true", help="print texts with their log-probabilities")
    add("--attention", metavar="PICTURE", help="draw the first sentence's attention: .png or .svg")

    commands.add(score, "folder pairs --columns --device --encoding --ensemble")

    add = commands.add(evaluate, "folder pairs --columns --device --encoding --ensemble")
    add_search(add)
    add("--tokenize", choices=BLEU_TOKENIZERS, help="for BLEU (default: 13a, zh or char by script)")
    add("--json", action="store_true", help="print one JSON object")


def add_search(add: Add) -> None:
    add("--beam", type=int, metavar="N", help="hypotheses kept; 1 is greedy (default: 5)")
    add("--len-penalty", type=float, metavar="A", help="favour long output (default: the model's)")
    add("--replace-unk", action=argparse.BooleanOptionalAction, help="copy source words for <unk>")
    add("--batch-size", type=int, metavar="N", help="most sentences translated at a time")


def translate(
    file: str,
    encoding: str = "utf-8",
    n_best: int = 1,
    json: bool = False,
    attention: str | None = None,
    **options: Any,
) -> bool:
    """translate a file or standard input: one line out for each line in"""
    translator, options = load(**options)
    translator.n_best([], n_best, **options)  # refuses bad options before any line is awaited

    def answer(lines: list[str], report: Report) -> list[str]:
        nonlocal attention
        tell_unknown(translator.encode, "input", lines, report)
        found = translator.n_best(
            lines, n_best, on_too_long=report.left_blank, progress=report.progress, **options
        )
        if attention and (first := next((a for a, b in zip(lines, found) if b), None)):
            from .. import plots

            search = {name: value for name, value in options.items() if name != "batch_size"}
            plots.attention(*translator.attention(first, **search)).savefig(attention)
            attention = None
        if json or n_best > 1:
            objects = ({"translations": [each._asdict() for each in best]} for best in found)
            return [json_format.dumps(each, ensure_ascii=False) for each in objects]
        return [best[0].text if best else "" for best in found]

    return answer_lines(file, encoding, "translating", answer)


def score(**options: Any) -> bool:
    """print the log-probability of each pair's target, given its source"""
    totals, failed = on_pairs(Translator.score, "scoring", **options)
    print("".join("\n" if total is None else f"{total}\n" for total in totals), end="")
    return failed


def evaluate(json: bool = False, **options: Any) -> bool:
    """score a model by BLEU, chrF and exact matches, all out of 100"""
    scores, failed = on_pairs(Translator.evaluate, "translating", **options)
    table = "".join(f"{name:12}{value:6.2f}\n" for name, value in scores.items())
    record = json_format.dumps({**scores, "signature": scores.signature})
    print(record if json else f"{table}signature   {scores.signature}")
    return failed


def on_pairs(
    method: Callable[..., Any],
    title: str,
    pairs: list[str],
    encoding: str = "utf-8",
    columns: str | None = None,
    **options: Any,
) -> tuple[Any, bool]:
    """What a method of the translator makes of the pairs, and whether any was too long."""
    translator, options = load(**options)
    loaded = read_pairs(pairs, encoding, columns, cleaned=False)
    report = Report(title, len(loaded))
    if len(pairs) == 1:
        report.unit = "pair"  # a table may have a header, and rows of several lines
    tell_unknown(translator.encode, "input", [source for source, _ in loaded], report)
    if method is Translator.score:  # which then gives the probability of <unk>
        tell_unknown(translator.target.encode, "target", [line for _, line in loaded], report)
    with report.bar:
        result = method(
            translator, loaded, on_too_long=report.left_blank, progress=report.progress, **options
        )
    return result, report.failed


def load(
    folder: str,
    device: str | None = None,
    ensemble: Sequence[str] = (),
    replace_unk: bool | None = None,
    **options: Any,
) -> tuple[Translator, dict[str, Any]]:
    """The translator, and the options for its methods."""
    translator, *others = (Translator.load(each, device) for each in (folder, *ensemble))
    if replace_unk is not None:
        translator.replace_unknown = replace_unk
    return translator, options | {"ensemble": others}


def tell_unknown(encode: Encode, side: str, lines: list[str], report: Report) -> None:
    """A model is just as sure of itself on input that it does not know, so say how much that is."""
    # Between two characters that no text has, only the token for a space is known.
    spaces = set(encode("\uffff \uffff")) - {UNK}
    rows = [[i == UNK for i in encode(line) if i not in spaces] for line in lines]
    unknown, tokens = sum(map(sum, rows)), sum(map(len, rows))
    mostly = [n for n, row in enumerate(rows, report.lines_before + 1) if 2 * sum(row) > len(row)]
    if mostly or unknown > 0.2 * tokens:
        share = f"{unknown:,} of {tokens:,} {side} tokens ({unknown / tokens:.0%})"
        where = f", most of {report.unit} {mostly[0]}" if mostly else ""
        where += f" and of {len(mostly) - 1:,} more" * (len(mostly) > 1)
        print(f"minicnn: unknown to this model: {share}{where}", file=sys.stderr)
