import errno
import json
import os
import shutil
import signal
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

from minicnn import training
from minicnn.training import files

from .test_loop import stopped_by
from .toy import Recipe, Sides, opened, train


def save(folder, seed=2, **options):
    task = Sides(Recipe(seed=seed), None)
    training.save(folder, task.contents, task.model, **options)
    return opened(folder)


def replace_by_training(folder, **options):
    return train(folder, 6, seed=2, save_every=3, overwrite=True, **options)


def replace_by_saving(folder):
    return save(folder, overwrite=True)


def everything(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "notes.txt").write_text("mine")
    train(folder, 5)
    return folder


@pytest.mark.parametrize("replace", [replace_by_training, replace_by_saving])
def test_a_kill_at_any_moment_leaves_the_old_model_or_the_new(folder, monkeypatch, replace):
    old, moments = opened(folder), []

    def after_a_copy(change):
        def changed(*arguments, **options):
            moments.append(shutil.copytree(folder, folder.with_name(str(len(moments)))))
            return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in "rename", "replace", "unlink", "rmdir", "fsync":
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        new = replace(folder)
    found = [opened(moment) for moment in moments]
    switch = found.index(new)
    assert switch > 5 and found == [old] * switch + [new] * (len(found) - switch)
    assert "seed-1.txt" not in everything(folder) and everything(folder)["notes.txt"] == b"mine"
    for moment in moments[switch - 3 :]:  # the next writer carries on from there
        if replace is replace_by_training:
            assert train(moment, 6, resume=True) == new
        else:
            replace(moment)
        assert everything(moment).keys() == everything(folder).keys()


@pytest.mark.parametrize("replace", [replace_by_training, replace_by_saving])
@pytest.mark.parametrize("writes_left", range(4))
def test_a_full_disk_leaves_the_old_model(folder, monkeypatch, replace, writes_left):
    before = everything(folder)
    successes = iter(range(writes_left - (replace is replace_by_saving)))  # it has no checkpoint

    def fsync(_):
        if next(successes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        replace(folder)
    assert everything(folder) == before


@pytest.mark.parametrize("lr", [1e9, 1e4])
def test_a_run_that_explodes_replaces_nothing(folder, lr):
    before = everything(folder)
    with pytest.raises(FloatingPointError, match="diverged.*lower --lr"):
        replace_by_training(folder, lr=lr)
    assert everything(folder) == before


def test_an_interrupted_replacement_waits_and_either_run_resumes(folder, tmp_path):
    old = opened(folder)
    with pytest.raises(KeyboardInterrupt):
        replace_by_training(folder, task=stopped_by(signal.SIGINT, 5))
    assert opened(folder) == old
    assert train(folder, 8, resume=True, seed=1)[0] == old[0]
    assert train(folder, 6, resume=True)[0] == "seed-2.txt"


def test_a_second_writer_is_refused(folder):
    class Watched(Sides):
        def measure(self):
            for write in replace_by_saving, replace_by_training:
                for place in folder, folder / "replacement.partial":
                    with pytest.raises(OSError, match="in use by another run"):
                        write(place)
            return super().measure() | {"refused": 2}

    train(folder, 8, Watched, resume=True)
    assert "valid_refused" in (folder / files.LOG).read_text()
    assert not (folder / "replacement.partial").exists()


@pytest.mark.parametrize("name", [files.WEIGHTS, files.CONFIG, files.LOG, "seed-2.txt"])
@pytest.mark.parametrize("replace", [replace_by_training, replace_by_saving])
def test_a_file_of_no_model_is_never_replaced(tmp_path, name, replace):
    (tmp_path / name).write_text("{}")
    with pytest.raises(FileExistsError, match=name):
        replace(tmp_path)
    assert everything(tmp_path) == {name: b"{}"}


def test_an_input_is_never_replaced(folder):
    before = everything(folder)
    with pytest.raises(FileExistsError, match="checkpoint.safetensors is an input"):
        save(folder, overwrite=True, inputs=[folder / ".." / "model" / files.CHECKPOINT])
    assert everything(folder) == before
    assert save(folder, overwrite=True, inputs=[folder / "notes.txt"])[0] == "seed-2.txt"


@pytest.mark.parametrize("name", [files.WEIGHTS, files.CHECKPOINT, "seed-1.txt"])
def test_one_changed_bit_is_noticed(folder, name):
    content = bytearray((folder / name).read_bytes())
    content[-4] ^= 1
    (folder / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: it does not match its checksum"):
        train(folder, 6, resume=True) if name == files.CHECKPOINT else opened(folder)


def test_weights_that_are_not_finite_are_refused_even_without_a_checksum(folder):
    save_file({"bias": np.array([0, np.nan])}, folder / files.WEIGHTS)
    with pytest.raises(ValueError, match="model.safetensors: bias is not finite"):
        opened(folder)


def test_a_folder_of_another_kind_is_named(folder):
    with pytest.raises(ValueError, match="holds a classifier, not a translator or a parser"):
        training.Folder(folder, "translator", "parser")
    with pytest.raises(ValueError, match="holds a classifier, not a translator"):
        training.train(Sides, "translator", {"": Recipe()}, {}, folder, resume=True)


def test_bfloat16_is_widened(tmp_path):
    entries = {"a": ("BF16", [1, 2], [0, 4]), "b": ("F32", [1], [4, 8])}
    keys = "dtype", "shape", "data_offsets"
    header = json.dumps({name: dict(zip(keys, entry)) for name, entry in entries.items()}).encode()
    data = struct.pack("<HHf", 0x3FC0, 0xC049, 0.25)
    (path := tmp_path / "w").write_bytes(struct.pack("<Q", len(header)) + header + data)
    arrays = files.read_arrays(path)[0]
    assert arrays["a"].tolist() == [[1.5, -3.140625]] and arrays["a"].dtype == np.float32
    assert arrays["b"].tolist() == [0.25]
