"""Data sets."""

import importlib.metadata
import re
import zlib

from .corpus import read_lines

Lexicon = dict[str, list[str]]  # a word's pronunciations, as phones with spaces between


def cmudict() -> tuple[Lexicon, Lexicon, Lexicon]:
    """The CMU Pronouncing Dictionary, without stress marks: training, validation and test words."""
    # The package's data file is BSD-licensed but its code is GPL, so it is never imported.
    path = importlib.metadata.distribution("cmudict").locate_file("cmudict/data/cmudict.dict")
    train: Lexicon = {}
    valid: Lexicon = {}
    test: Lexicon = {}
    for line in read_lines(str(path)):
        if entry := re.match(r"([a-z']+)(?:\(\d+\))? ([^#]+)", line):
            word, phones = entry[1], re.sub(r"\d", "", entry[2]).strip()
            bucket = zlib.crc32(word.encode()) % 40
            known = (test if bucket < 4 else valid if bucket == 4 else train).setdefault(word, [])
            if phones not in known:
                known.append(phones)
    return train, valid, test
