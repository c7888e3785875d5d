import argparse
import collections
import os
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import minicnn as mc

from ..support import assert_close, reference, section
from .calling import call

SHARED = Path(__file__).parents[3] / "shared"


@pytest.fixture
def fairseq_files(tmp_path):
    _, vectors = reference("convs2s_beam")
    for side, size in ("s", 13), ("t", 11):
        (tmp_path / side).write_text("".join(f"{side}{i} 7\n" for i in range(4, size)))
    names = {0: "", 3: "<unk>"}

    def spell(side, rows):
        lines = ([names.get(i, f"{side}{i}") for i in row if i > 2] for row in rows)
        return "".join(" ".join(line) + "\n" for line in lines)

    model = mc.interop.from_fairseq(weights := section(vectors, "param."))
    src = vectors["src"][vectors["src_len"] > 1]  # a blank line is not translated
    best = [found[0].tokens for found in mc.seq2seq.beam_search(model, src)]
    return weights, spell("s", src), spell("t", best)


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_convert_fairseq(tmp_path, fairseq_files, suffix):
    (weights, source, expected), path = fairseq_files, tmp_path / f"weights{suffix}"
    if suffix == ".pt":
        torch = pytest.importorskip("torch")
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        torch.save({"args": argparse.Namespace(arch="fconv"), "model": tensors}, path)
    else:
        save_file(weights, path)
    call("convert", "fairseq", path, tmp_path / "s", tmp_path / "t", "--out", tmp_path / "out")
    (tmp_path / "lines").write_text(source)
    assert call("translate", tmp_path / "out", tmp_path / "lines").stdout == expected


def test_a_checkpoint_cannot_run_code(tmp_path):
    torch = pytest.importorskip("torch")

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Trap()}, tmp_path / "trap.pt")
    with pytest.raises(ValueError, match="trap.pt"):
        mc.interop.convert_fairseq(tmp_path / "trap.pt", "s", "t")
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not (SHARED / "fairseq-multi30k").exists(), reason="needs the fairseq model")
def test_a_real_fairseq_model_gives_fairseqs_translations():
    folder = SHARED / "fairseq-multi30k"
    names = "model.safetensors", "dict.de.txt", "dict.en.txt"
    translator = mc.interop.convert_fairseq(*(folder / name for name in names))
    lines = mc.text.read_lines(SHARED / "data/multi30k/tok/test_2016_flickr.lc.norm.tok.de")
    lines, expected = lines[:300], mc.text.read_lines(folder / "test_2016.beam5.en")
    different = [
        row for row in zip(lines, translator.translate(lines), expected) if row[1] != row[2]
    ]
    assert len(different) <= 15
    for line, *both in different:  # fairseq stopped too early
        totals = translator.score([(line, text) for text in both])
        ours, theirs = (total / (len(text.split()) + 1) for total, text in zip(totals, both))
        assert ours > theirs


def convert(folder, weights, settings=None, extra=None, **options):
    torch = pytest.importorskip("torch")
    tensors = {name: torch.tensor(array) for name, array in weights.items()}
    stored = {"cfg": {"model": settings}, "model": tensors, "extra_state": extra}
    torch.save(stored, folder / "a.pt", **options)
    return mc.interop.convert_fairseq(folder / "a.pt", folder / "s", folder / "t")


class Meter:
    def __setstate__(self, state):
        pytest.fail("the checkpoint's code ran")


@pytest.mark.parametrize("zipped", [True, False])
def test_arrays_and_meters_in_a_checkpoint_are_passed_over(tmp_path, fairseq_files, zipped):
    (weights, source, expected), meter = fairseq_files, Meter()
    meter.sum = 1
    extra = [np.arange(4), np.float64(2), collections.defaultdict(int, loss=meter), {1}]
    translator = convert(tmp_path, weights, extra=extra, _use_new_zipfile_serialization=zipped)
    assert translator.translate(source.splitlines()) == expected.splitlines()


def test_an_unsafe_pytorch_is_refused(tmp_path, fairseq_files, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("torch"), "__version__", "2.9.1+cpu")
    with pytest.raises(ValueError, match="2.10 or later"):
        convert(tmp_path, fairseq_files[0])


@pytest.mark.parametrize("kind", [argparse.Namespace, dict])
def test_the_settings_show_residuals_that_skip_layers(tmp_path, fairseq_files, kind):
    convert(tmp_path, fairseq_files[0], kind(decoder_layers="[(8, 3, 1), (8, 3), (8, 3)]"))
    with pytest.raises(ValueError, match="skip layers.*decoder_layers"):
        convert(tmp_path, fairseq_files[0], kind(decoder_layers="[(8, 3)] * 2 + [(8, 3, 2)]"))


def test_the_shapes_show_residuals_that_skip_layers():
    weights = section(reference("convs2s_mixed")[1], "param.")
    name = next(name for name in weights if ".projections." in name and name.endswith("_v"))
    with pytest.raises(ValueError, match="skip layers"):
        mc.interop.from_fairseq(weights | {name: weights[name][:, 1:]})


def test_the_first_layout_of_weight_norm():
    _, vectors = reference("convs2s_plain")
    weights = section(vectors, "param.")
    for name in (f"decoder.convolutions.{i}.weight_" for i in range(2)):
        v, g = weights[name + "v"], weights[name + "g"]
        w = g * v / np.sqrt((v**2).sum(axis=(0, 1), keepdims=True))
        weights[name + "g"] = np.sqrt((w**2).sum(axis=(1, 2), keepdims=True))
        weights[name + "v"] = w * np.array([2.0, 3.0, 5.0])[:, None, None]
    logits = mc.interop.from_fairseq(weights)(vectors["src"], vectors["prev"]).numpy()
    real = vectors["tgt"] != mc.text.PAD
    assert_close(logits[real], vectors["logits"][real])


def test_a_dictionary_keeps_its_spellings_and_joins_its_pieces(tmp_path, fairseq_files):
    split, whole = (unicodedata.normalize(form, "é") for form in ("NFD", "NFC"))
    entries = [split, whole, "u\u0308", "a\xa0b", "sp@@", "@@", "7"]
    lines = (f"{entry} -{i}\r\n" for i, entry in enumerate(entries))
    (tmp_path / "t").write_text("\ufeff" + "".join(lines), "utf-8")
    save_file(fairseq_files[0], path := tmp_path / "a.safetensors")
    mc.interop.convert_fairseq(path, tmp_path / "s", tmp_path / "t").save(tmp_path / "out")
    words = mc.Translator.load(tmp_path / "out").target
    assert words.labels(range(4, 11)) == entries
    assert words.encode(f"{split} {whole} ü sp@@") == [4, 5, 6, 8]
    assert words.decode([8, 10, 9, 3, 10, 8], ["copied@@"]) == "sp7 @@ copied@@ 7 sp"
