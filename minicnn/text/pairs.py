"""Pairs of texts, from two files or from two columns of a table."""

import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .corpus import File, clean, read_lines, spaced
from .tables import JSON_SUFFIXES, Rows, read_rows, suffix, usual_width

Pair: TypeAlias = tuple[str, str]
Corpus: TypeAlias = File | Sequence[File] | Sequence[Pair]
Columns: TypeAlias = str | Sequence[str | int] | None
Headed: TypeAlias = tuple[list[Pair], list[str]]  # with the two headings, if there are any

SOURCES, TARGETS = "source|src|input|text|sentence", "target|tgt|trg|output|label"
HEADINGS = (
    f"{SOURCES}|{TARGETS}|original|translation|reference|question|answer|prompt|response|front|"
    "back|word|phrase|term|definition|meaning|spelling|pronunciation|phones|language|column|"
    "english|german|french|spanish|italian|portuguese|dutch|russian|polish|czech|turkish|arabic|"
    "hindi|chinese|japanese|korean|swedish|ukrainian|vietnamese|deutsch|englisch|français|español|"
    "en|de|fr|es|it|pt|nl|ru|pl|cs|tr|ar|hi|zh|ja|ko|sv|uk|vi|ro|fi|eng|deu|ger|fra|spa|us|gb"
)
# One to three of those words, as in "Source text", "de-DE" and "sentence1"
HEADER_CELL = re.compile(rf"(# ?)?(({HEADINGS})\d?([-_ ():]+|$)){{1,3}}")
log = logging.getLogger("minicnn")


def read_pairs(
    corpus: Corpus,
    encoding: str = "utf-8",
    columns: Columns = None,
    header: bool = False,
    cleaned: bool = True,
) -> list[Pair]:
    """(source, target) pairs, one for each row, even where a side is empty.

    `corpus` is a source file and a target file, one table, or a list of pairs. `columns` picks two
    of a table's, by name or by number from 1: "de,en" or (2, 4). A table's header is left out. It
    has one if `columns` has a name, or if its first row reads like one. With `header`, any first
    row does whose target, such as a label, does not come again.
    Each side goes through `clean`; with `cleaned=False` its accents stay as they are spelt.
    """
    pairs, _ = _pairs(corpus, encoding, columns, header)
    return [(clean(source), clean(target)) for source, target in pairs] if cleaned else pairs


def read_alike(
    corpora: Mapping[str, Corpus], encoding: str = "utf-8", columns: Columns = None
) -> dict[str, list[Pair]]:
    """`read_pairs` of each. A table with the first's headings in the other order is turned."""
    read = {name: _pairs(corpus, encoding, columns, False) for name, corpus in corpora.items()}
    turned = next(iter(read.values()))[1][::-1]
    return {
        name: read_pairs([p[::-1] for p in pairs] if names == turned != names[::-1] else pairs)
        for name, (pairs, names) in read.items()
    }


def _pairs(corpus: Corpus, encoding: str, columns: Columns, header: bool) -> Headed:
    paths: Any = [corpus] if isinstance(corpus, (str, os.PathLike)) else list(corpus)
    if all(isinstance(item, (tuple, list)) for item in paths):
        return [(spaced(source), spaced(target)) for source, target in paths], []
    if len(paths) == 1:
        return _from_table(paths[0], encoding, _wanted(columns), header)
    if len(paths) != 2:
        raise ValueError(f"pairs come from one file or two, not from {len(paths)}")
    sources, targets = (_one_side(path, encoding) for path in paths)
    shorter, longer = sorted((sources, targets), key=len)
    if any(longer[len(shorter) :]):  # blank lines at the very end shift nothing
        raise ValueError(
            f"{paths[0]} has {len(sources):,} lines but {paths[1]} has {len(targets):,}"
        )
    return list(zip(sources, targets)), []


def _one_side(path: File, encoding: str) -> list[str]:
    lines = read_lines(path, encoding)
    mark = ({".tsv": "\t", ".csv": "[,;]"} | dict.fromkeys(JSON_SUFFIXES, "{")).get(suffix(path))
    if mark and any(lines) and all(re.search(mark, line) for line in lines if line.strip()):
        raise ValueError(f"{path} is a table: give one table, or two files of plain lines")
    return list(map(spaced, lines))


def _wanted(columns: Columns) -> list[str]:
    given = columns.split(",") if isinstance(columns, str) else columns or ()
    if columns is not None and len(given) != 2:
        raise ValueError(f"--columns takes two names or numbers, as in 2,4 or de,en, not {columns}")
    return [clean(str(name)) for name in given]


def _from_table(path: File, encoding: str, wanted: list[str], header: bool) -> Headed:
    rows, separator = read_rows(path, encoding)
    rows = {number: list(map(_cell, cells)) for number, cells in rows.items()}
    width, _ = usual_width(rows)
    for number, cells in rows.items():
        if any(cells[width:]) and len(filled := [cell for cell in cells if cell]) <= width == 2:
            rows[number] = [*filled, ""][:2]  # a doubled separator
    # A title may stand above the header.
    top = next((number for number, cells in rows.items() if sum(map(bool, cells)) > 1), 0)
    first = rows.get(top, [])
    chosen = [_find(path, name, first, width) for name in wanted] or _only_two(path, rows, top)
    named, names = 0 in rows or not all(map(str.isdecimal, wanted)), []
    if named or _is_header(rows, top, chosen, header):
        rows = {number: cells for number, cells in rows.items() if number > top and cells != first}
        width, names = max(width, len(first)), [first[i] for i in chosen if i < len(first)]
        if not wanted and len(names) == 2:
            if re.match(TARGETS, names[0].lower()) and re.match(SOURCES, names[1].lower()):
                chosen, names = chosen[::-1], names[::-1]
            log.info(f"{path}: reading the column {names[0]!r}, then {names[1]!r}")

    pairs = []
    for number, cells in rows.items():
        if any(cells[width:]):
            problem = f"{path}: line {number} has {len(cells)} columns, and others have {width}"
            if wanted != ["1", "2"]:
                raise ValueError(f"{problem}: is there a stray {separator}?")
            log.warning(f"{problem}: the first two are read")
        if any(cells) and len(cells) <= max(chosen):
            problem = f"{path}: line {number} has no {separator} after {cells[-1][:40]!r}"
            hint = ". Commas, semicolons and JSON are read if the name ends in .csv or .jsonl"
            raise ValueError(problem + hint * (separator == "tab" and not top))
        source, target = (cells[i] if any(cells) else "" for i in chosen)
        if source is None or target is None:
            lacking = first[chosen[source is not None]]
            raise ValueError(f"{path}: line {number} has no text under {lacking!r}")
        pairs.append((source, target))
    while pairs and not any(pairs[-1]):
        pairs.pop()
    return pairs, [name.lower() for name in names]


def _cell(value: Any) -> str | None:
    """None for what JSON may hold in place of text: a list, an object, or no such key."""
    if isinstance(value, str):
        return spaced(value)
    return json.dumps(value) if isinstance(value, bool) else "" if value is None else None


def _find(path: File, name: str, first: list[str], width: int) -> int:
    if name.isdecimal() and 1 <= int(name) <= max(width, len(first)):
        return int(name) - 1
    found = [i for i, cell in enumerate(first) if cell == name]
    found = found or [i for i, cell in enumerate(first) if clean(cell).lower() == name.lower()]
    if len(found) != 1:
        count = "more than one" if found else "no"
        raise ValueError(f"{path} has {count} column {name!r} for --columns{_shown(first)}")
    return found[0]


def _only_two(path: File, rows: Rows, top: int) -> list[int]:
    """The columns that are not empty."""
    width = usual_width(rows)[0]
    used = [i for i in range(width) if any(any(cells[i : i + 1]) for cells in rows.values())]
    if len(used) > 2:
        raise ValueError(
            f"{path} has {len(used)} columns: choose two with --columns, by name or by number, "
            f"as in --columns 1,2{_shown(rows[top])}"
        )
    return used if len(used) == 2 else [0, 1]


def _shown(cells: list[str]) -> str:
    return ". Its first row is: " + " | ".join(cell[:40] for cell in cells[:20])


def _is_header(rows: Rows, top: int, chosen: list[int], expected: bool) -> bool:
    """Are the chosen cells common headings, or does a word top another column of numbers?"""
    first, below = rows.get(top, []), [row for n, row in rows.items() if n > top and any(row)]
    target = slice(chosen[1], chosen[1] + 1)
    if expected and all(row[target] != first[target] or row == first for row in below):
        return True
    names = {first[i] for i in chosen if i < len(first)}
    if len(names) == 2 and all(HEADER_CELL.fullmatch(name.lower()) for name in names):
        return True
    return bool(below) and any(
        i not in chosen
        and not name[:1].isdecimal()
        and all("".join(row[i : i + 1]).isdecimal() for row in below)
        for i, name in enumerate(first)
    )
