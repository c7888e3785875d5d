"""Commands that write one line for each line that they read."""

import contextlib
import io
import os
import stat
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..text import read_blocks
from ..training import progress_bar


class Report:
    """Tells on stderr how far the work is, and which lines got no answer."""

    unit = "line"

    def __init__(self, title: str, total: int | None = None, hidden: bool = False) -> None:
        self.bar = progress_bar(title, total=total, unit=" lines", delay=1, disable=hidden)
        self.lines_before, self.failed = 0, False

    def progress(self, lines: int) -> None:
        self.bar.update(lines)

    def left_blank(self, number: int, problem: str) -> None:
        """`number` counts from 1 among the lines at hand."""
        self.failed = True
        place = f"{self.unit} {self.lines_before + number}"
        print(f"minicnn: {place} {problem}: left blank", file=sys.stderr)


def answer_lines(
    file: str, encoding: str, title: str, answer: Callable[[list[str], Report], Iterable[Any]]
) -> bool:
    """Print the answers to the lines of a file as they arrive. Returns whether any line failed."""
    with contextlib.suppress(io.UnsupportedOperation):  # when stdout is no file of the system's
        output = os.fstat(sys.stdout.fileno())
        source = os.fstat(0) if file == "-" else Path(file).stat()
        if stat.S_ISREG(output.st_mode) and os.path.samestat(source, output):
            raise ValueError("the input file is also the output: write to another file")
    # A bar would only be in the way of answers that go to the same screen.
    report = Report(title, hidden=sys.stdout.isatty())
    with report.bar:
        for lines in read_blocks(file, encoding):
            print("".join(f"{line}\n" for line in answer(lines, report)), end="", flush=True)
            report.lines_before += len(lines)
    return report.failed
