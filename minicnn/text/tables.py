"""The rows of a .csv, .jsonl or tab-separated file."""

import contextlib
import csv
import json
import os
import re
from collections import Counter
from typing import Any, TypeAlias

from .corpus import File, read_lines

Rows: TypeAlias = dict[int, list[Any]]  # the cells of each row, by the line on which it starts

JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"
# What Anki and Excel write above the rows.
PREAMBLE = re.compile(r"#(separator|html|tags|columns|deck|notetype|guid)( column)?:.*|sep=.")
SEPARATORS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "pipe", ":": "colon", " ": "space"}
QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+"(?![^\t\n])')


def suffix(path: File) -> str:
    return "." + os.fspath(path).lower().removesuffix(".gz").rpartition(".")[2]


def read_rows(path: File, encoding: str) -> tuple[Rows, str]:
    """The rows and the name of their separator. The keys of JSON objects make a row number 0."""
    lines = [line.strip("\ufeff\r ").replace("\r", " ") for line in read_lines(path, encoding)]
    if suffix(path) in JSON_SUFFIXES:
        return _json_rows(path, lines), "second value"
    skipped = next((i for i, line in enumerate(lines) if not PREAMBLE.fullmatch(line)), len(lines))
    separator = _declared(lines[:skipped])
    lines[:skipped] = [""] * skipped
    separator = separator or (_likeliest(lines) if suffix(path) == ".csv" else "\t")
    is_csv = separator != "\t" or suffix(path) == ".csv"
    try:
        rows = _parse(lines, separator) if is_csv else _tab_rows(lines)
    except csv.Error as error:
        raise ValueError(f"{path}: {error}") from None
    return {n: cells for n, cells in rows.items() if n > skipped}, SEPARATORS[separator]


def usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells, from two up, and how many rows have it."""
    widths = Counter(len(cells) for cells in rows.values() if len(cells) > 1)
    return min(widths.items(), key=lambda item: (-item[1], item[0]), default=(2, 0))


def _parse(lines: list[str], delimiter: str, strict: bool = True) -> Rows:
    ended = (line + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, strict=strict, skipinitialspace=True)
    rows, number = {}, 1
    try:
        for rows[number] in reader:
            number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {number} is not quoted as CSV must be ({error})") from None
    return rows


def _declared(preamble: list[str]) -> str | None:
    said = {re.sub("^(#separator:|sep=)", "", line).lower() for line in preamble}
    return next((sign for sign, name in SEPARATORS.items() if said & {sign, name}), None)


def _likeliest(lines: list[str]) -> str:
    """The separator that splits the most rows alike; in a tie, the rarer in text."""
    fits = {}
    for delimiter in "\t;,":
        with contextlib.suppress(csv.Error):
            fits[delimiter] = usual_width(_parse(lines, delimiter, strict=False))[1]
    return max(fits, key=fits.__getitem__) if any(fits.values()) else ","


def _tab_rows(lines: list[str]) -> Rows:
    """Quotation marks are text, as in Tatoeba's files, unless all are a spreadsheet's quoting."""
    plain = {number: line.split("\t") for number, line in enumerate(lines, 1)}
    if '"' in (text := "\n".join(lines)) and '"' not in QUOTED_CELL.sub("", text):
        quoted = _parse(lines, "\t")
        joins_whole_rows = len(quoted) < len(plain) and _all_split(plain)
        if _all_split(quoted) and not joins_whole_rows:
            return quoted
    return plain


def _all_split(rows: Rows) -> bool:
    return all(len(cells) > 1 or not any(cells) for cells in rows.values())


def _json_rows(path: File, lines: list[str]) -> Rows:
    records: dict[int, dict[Any, Any]] = {}
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line.strip() or "{}", parse_int=str, parse_float=str)
            json.dumps(record, ensure_ascii=False).encode()  # half of an escaped emoji is no text
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", None) or getattr(error, "reason", error)
            raise ValueError(f"{path}: line {number} is not a JSON object ({why})") from None
        if not isinstance(record, dict):
            raise ValueError(f"{path}: line {number} is not a JSON object")
        nested = record.get("translation")
        records[number] = nested if isinstance(nested, dict) else record
    keys = list({key: None for record in records.values() for key in record})
    rows = {n: [record.get(key, ...) for key in keys if record] for n, record in records.items()}
    return {0: keys} | rows
