"""Reading text files as people save them."""

import codecs
import gzip
import os
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any, TypeAlias

File: TypeAlias = str | os.PathLike[str]

MAX_LINE = 1_000_000  # characters
BLOCK_BYTES = 1 << 18
# How files begin that are often taken for text. This only words the refusal.
NOT_TEXT: dict[bytes | tuple[bytes, ...], str] = {
    b"PK\3\4": "a zip archive, as .xlsx files also are: unpack it, or save it as .csv",
    (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed, but not by gzip: unpack it",
    (b"PAR1", b"\xd0\xcf\x11\xe0"): "a Parquet or .xls file: save it as .csv",
    codecs.BOM_UTF32_LE: "UTF-32 text: give --encoding utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "UTF-16 text: give --encoding utf-16",
}


def spaced(line: str) -> str:
    return " ".join(line.replace("\ufeff", "").split())


def clean(line: str) -> str:
    """One spelling for text that looks the same: composed accents, single spaces, no BOM."""
    return unicodedata.normalize("NFC", spaced(line))


def read_blocks(path: File, encoding: str = "utf-8") -> Iterator[list[str]]:
    """The lines of a plain or gzip file, or of stdin for "-", as many at a time as have arrived.

    Only a newline ends a line.
    """
    name, count, rest = "standard input" if path == "-" else path, 0, ""
    if path == "-" and not sys.stdin:
        raise ValueError("standard input is closed")
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
        start = file.peek(8)
        stream: Any = gzip.GzipFile(fileobj=file) if start[:1] == b"\x1f" else file
        read = file.read1 if stream is file else stream.read
        try:
            for text in codecs.iterdecode(iter(lambda: read(BLOCK_BYTES), b""), encoding):
                if "\0" in text:
                    raise UnicodeError("it holds NUL characters, as UTF-16 does")
                *lines, rest = (rest + text).split("\n")
                if len(lines[0] if lines else rest) > MAX_LINE:
                    raise ValueError(f"{name}: line {count + 1} is over {MAX_LINE:,} characters")
                count += len(lines)
                yield lines
        except UnicodeError as error:
            why = str(error)
            if isinstance(error, UnicodeDecodeError):
                count += error.object[: error.start].count(b"\n")
                why = f"{error.reason} in line {count + 1}"
            known = (kind for signs, kind in NOT_TEXT.items() if start.startswith(signs))
            what = next(known, f"not {encoding} text ({why}): name its encoding with --encoding")
            raise ValueError(f"{name} is {what}") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{name} is a damaged gzip file: {error}") from None
    if not count and rest.count("\r") > 1:
        raise ValueError(f"{name} ends its lines with CR alone: save it with LF or CRLF")
    if rest.strip("\ufeff"):
        yield [rest]


def read_lines(path: File, encoding: str = "utf-8") -> list[str]:
    return [line for block in read_blocks(path, encoding) for line in block]
