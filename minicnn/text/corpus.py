"""Reading text files as people save them."""

import codecs
import gzip
import os
import re
import statistics
import sys
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

File: TypeAlias = str | os.PathLike[str]
Pair: TypeAlias = tuple[str, str]
Corpus: TypeAlias = File | Sequence[File] | Sequence[Pair]

MAX_LINE = 1_000_000  # characters
BLOCK_BYTES = 1 << 18
CELL = re.compile(r'(?:"((?:[^"]|"")*+)"|([^"\t]*+))\t')  # as spreadsheets quote, with its tab


def clean(line: str) -> str:
    """One spelling for text that looks the same: composed accents, single spaces, no BOM."""
    return " ".join(unicodedata.normalize("NFC", line.replace("\ufeff", "")).split())


def read_blocks(path: File, encoding: str = "utf-8") -> Iterator[list[str]]:
    """The lines of a plain or gzip file, or of stdin for "-", as many at a time as have arrived.

    Only a newline ends a line.
    """
    name, count, rest = "standard input" if path == "-" else path, 0, ""
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
        stream: Any = gzip.GzipFile(fileobj=file) if file.peek(1)[:1] == b"\x1f" else file
        read = file.read1 if stream is file else stream.read
        try:
            for text in codecs.iterdecode(iter(lambda: read(BLOCK_BYTES), b""), encoding):
                if "\0" in text:
                    raise UnicodeError("it holds NUL characters")
                *lines, rest = (rest + text).split("\n")
                if len(lines[0] if lines else rest) > MAX_LINE:
                    raise ValueError(f"{name}: line {count + 1} is over {MAX_LINE:,} characters")
                count += len(lines)
                yield lines
        except UnicodeError as error:
            why = getattr(error, "reason", error)
            raise ValueError(
                f"{name} is not {encoding} text ({why}): name its encoding with --encoding"
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{name} is a damaged gzip file: {error}") from None
    if not count and rest.count("\r") > 1:
        raise ValueError(f"{name} ends its lines with CR alone: save it with LF or CRLF")
    if rest.strip("\ufeff"):
        yield [rest]


def read_lines(path: File, encoding: str = "utf-8") -> list[str]:
    return [line for block in read_blocks(path, encoding) for line in block]


def read_pairs(corpus: Corpus, encoding: str = "utf-8") -> list[Pair]:
    """Cleaned (source, target) pairs, one for each line, even where a side is empty.

    `corpus` is a source file and a target file, one file with a tab between the two sides, or a
    list of pairs.
    """
    paths: Any = [corpus] if isinstance(corpus, (str, os.PathLike)) else list(corpus)
    if all(isinstance(item, (tuple, list)) for item in paths):
        return [(clean(source), clean(target)) for source, target in paths]
    if len(paths) == 1:
        return _read_columns(paths[0], encoding)
    if len(paths) != 2:
        raise ValueError(f"pairs come from one file or two, not from {len(paths)}")
    sources, targets = ([clean(line) for line in read_lines(path, encoding)] for path in paths)
    shorter, longer = sorted((sources, targets), key=len)
    if any(longer[len(shorter) :]):  # blank lines at the very end shift nothing
        raise ValueError(
            f"{paths[0]} has {len(sources):,} lines but {paths[1]} has {len(targets):,}"
        )
    return list(zip(sources, targets))


def _read_columns(path: File, encoding: str) -> list[Pair]:
    """Quotation marks are text, as in Tatoeba's files, unless all are a spreadsheet's quoting."""
    rows = [line.strip("\ufeff\r") + "\t" for line in read_lines(path, encoding)]
    quoted = all(re.fullmatch(rf"\s*|(?:{CELL.pattern}){{2,}}", row) for row in rows)
    table = [_unquoted(row) if quoted else row.split("\t")[:-1] for row in rows]
    usual = statistics.mode([len(cells) for cells in table if len(cells) > 1] or [2])
    pairs = []
    for number, cells in enumerate(table, 1):
        if len(cells) < 2 and clean(cells[0]):
            raise ValueError(f"{path}: line {number} has no tab between its source and target")
        stray_tabs = len(cells) > usual
        source, target, *_ = *(cell for cell in map(clean, cells) if cell or not stray_tabs), "", ""
        pairs.append((source, target))
    return pairs


def _unquoted(row: str) -> list[str]:
    return [inside.replace('""', '"') + plain for inside, plain in CELL.findall(row)]
