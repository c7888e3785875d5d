"""Helpers that several test files share."""

import contextlib
import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import minicnn as mc

REFERENCE = Path(__file__).parent / "reference"
MINICNN = [sys.executable, "-m", "minicnn"]
LEXICON = {
    "hund": "dog",
    "katze": "cat",
    "grün": "green",
    "läuft": "runs",
    "schläft": "sleeps",
    "ein": "a",
    "groß": "big",
    "und": "and",
}


def reference_names(prefix):
    return sorted(path.stem for path in REFERENCE.glob(prefix + "*.json"))


def reference(name):
    settings = json.loads((REFERENCE / f"{name}.json").read_text())
    return settings, load_file(REFERENCE / f"{name}.safetensors")


def section(vectors, prefix):
    return {k.removeprefix(prefix): v for k, v in vectors.items() if k.startswith(prefix)}


def host(value):
    return mc.backend.to_device(value, "cpu")


def assert_close(actual, expected, atol=1e-10):
    assert host(actual).shape == host(expected).shape
    np.testing.assert_allclose(host(actual), host(expected), rtol=0, atol=atol, equal_nan=False)


def assert_same(actual, expected):
    assert_close(actual, expected, atol=0)


def leaves(*arrays):
    return [mc.tensor(array, requires_grad=True) for array in arrays]


def toy_pairs(count, seed=0):
    """A language that is translated word for word."""
    rng = random.Random(seed)
    sentences = [rng.choices(list(LEXICON), k=rng.randint(1, 5)) for _ in range(count)]
    return [(" ".join(words), " ".join(map(LEXICON.get, words))) for words in sentences]


def write_pairs(folder, pairs, name="train"):
    paths = folder / f"{name}.de", folder / f"{name}.en"
    for path, lines in zip(paths, zip(*pairs)):
        path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return paths


def run(*arguments, input=b"", **options):
    """Run the command; its output comes back as text."""
    stdin = input.encode() if isinstance(input, str) else input
    command = [*MINICNN, *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=120, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


def assert_refused(result, *mentions):
    assert result.returncode != 0
    assert len(result.stderr.strip().splitlines()) <= 2, result.stderr
    for text in mentions:
        assert str(text) in result.stderr


def read_log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def write_toy_multi30k(folder):
    """The toy language under Multi30k's file names."""
    for part in "train", "val", "test_2016_flickr":
        for side, lines in zip(("de", "en"), zip(*toy_pairs(8))):
            text = "".join(line + "\n" for line in lines).encode()
            files = {
                f"raw/{part}.{side}.gz": gzip.compress(text),
                f"tok/{part}.lc.norm.tok.{side}": text,
            }
            for name, content in files.items():
                (path := folder / "data/multi30k" / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)


@contextlib.contextmanager
def device_calls():
    """Yields a dict, which gets what the block asked of a GPU that can count that."""
    simulator, counts = pytest.importorskip("simulated_gpu"), {}
    before = simulator.counts()
    yield counts
    counts.update({key: count - before[key] for key, count in simulator.counts().items()})
    counts["calls"] = sum(counts[k] for k in ("kernels", "products", "copies", "uploads", "graphs"))
