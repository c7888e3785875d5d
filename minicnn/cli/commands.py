"""What each command does. One that returns a true value makes the program fail."""

import json as json_format
import sys
from typing import Any

from .. import interop, seq2seq
from ..backend import default_device, to_device, using_device
from ..seq2seq import Translator
from ..seq2seq.loop import progress_bar
from ..seq2seq.search import check_beam
from ..text import read_blocks, read_pairs


def demo(**options: Any) -> None:
    """train a pronunciation model from scratch in about a minute, and try it"""
    from ..demo import demo

    demo(**options)


def train(**options: Any) -> None:
    """train a ConvS2S on pairs of sentences"""
    seq2seq.train(**options)


def translate(
    folder: str,
    file: str = "-",
    beam: int = 5,
    batch_size: int | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    attention: str | None = None,
) -> bool:
    """translate a file or standard input: one line out for each line in"""
    check_beam(beam)
    translator, report = Translator.load(folder, device), _LongLines()
    # A bar would only be in the way of translations that go to the same screen.
    with _bar(None, hidden=sys.stdout.isatty()) as bar:
        for lines in read_blocks(file, encoding):
            translations = translator.translate(lines, beam, batch_size, report, bar.update)
            print("".join(line + "\n" for line in translations), end="", flush=True)
            if attention and (first := next((a for a, b in zip(lines, translations) if b), None)):
                from .. import plots

                plots.attention(*translator.attention(first, beam)).savefig(attention)
                attention = None
            report.lines_before += len(lines)
    return report.any


def evaluate(
    folder: str,
    pairs: list[str],
    json: bool = False,
    device: str | None = None,
    encoding: str = "utf-8",
    **options: Any,
) -> bool:
    """score a model by BLEU, chrF and exact matches, all out of 100"""
    translator, report = Translator.load(folder, device), _LongLines()
    loaded = read_pairs(pairs, encoding)
    with _bar(len(loaded)) as bar:
        scores = translator.evaluate(loaded, on_too_long=report, progress=bar.update, **options)
    table = "\n".join(f"{name:12}{value:6.2f}" for name, value in scores.items())
    print(json_format.dumps(scores) if json else table)
    return report.any


def convert(origin: str, out: str, overwrite: bool = False, **paths: str) -> None:
    """make a model folder from a model trained by fairseq"""
    interop.convert_fairseq(**paths).save(out, overwrite)


def check(device: str | None = None) -> bool:
    """run gradient and mask checks on every built-in op and model"""
    from ..selfcheck import run_all

    failures = []
    with using_device(device or default_device()):
        to_device(0, default_device())  # a missing GPU is reported before the table starts
        print(f"{'op or model':24}{'check':15}{'verdict':14}relative error")
        for name, kind, report in run_all():
            error = f"{report.error:.0e}" if kind == "gradcheck" else ""
            print(f"{name:24}{kind:15}{report.verdict:14}{error}".rstrip(), flush=True)
            failures += [] if report else [f"\n{name}: {report}"]
    print(*failures or ["\nAll checks pass."], sep="\n")
    return bool(failures)


class _LongLines:
    """Reports each line that is too long to translate, by its number in the whole input."""

    lines_before, any = 0, False

    def __call__(self, number: int, problem: str) -> None:
        self.any = True
        print(f"minicnn: line {self.lines_before + number} {problem}: left blank", file=sys.stderr)


def _bar(total: int | None, hidden: bool = False) -> Any:
    return progress_bar("translating", total=total, unit=" lines", delay=1, disable=hidden)
