import json
import shutil
import tracemalloc
from pathlib import Path

import pytest

import minicnn as mc

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"lowercase_source": "false"}, "lowercase_source needs true or false, not 'false'"),
        ({"source": "words", "target": "bytes"}, "tokeniser 'bytes' is unknown"),
        ({"model": {"tie_embeddings": "no"}}, "tie_embeddings needs true or false"),
        ({"model": {"attention": ["false"]}}, "attention needs true or false"),
        ({"model": {"embed_dim": 12.0}}, "embed_dim needs a whole number"),
        ({"model": {"trees": [1]}}, "trees needs a list of 2"),
        ({"model": {"trees": [1, 22]}}, "trees.0.w_in should be"),
        ({"model": {"trees": None}}, "trees.0.bias is unknown"),
        ({"model": {"out_embed_dim": 10**6}}, "fc2.bias should be"),
        ({"model": {"max_target_length": 10**7}}, "embed_positions.weight should be"),
        ({"len_penalty": 11}, "length penalty must lie within"),
        ({"model": {"encoder_layers": [[12, 3], [3000, 3]]}}, "convolutions.1.weight_v should be"),
    ],
)
def test_edited_settings_are_refused_before_anything_is_allocated(tmp_path, change, words):
    path = shutil.copytree(FORMAT_1, tmp_path / "copy") / "config.json"
    config = json.loads(path.read_text())
    path.write_text(
        json.dumps(config | change | {"model": config["model"] | change.get("model", {})})
    )
    load = mc.Translator.load
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"config.json.*{words}"):
            load(path.parent)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_format_1_is_replaced_whole_by_its_own_model(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy")
    mc.Translator.load(folder).save(folder, overwrite=True)
    names = "config.json model.safetensors source.model target.json"
    assert sorted(path.name for path in folder.iterdir()) == names.split()
    assert mc.Translator.load(folder).translate(["Ein Hund läuft"]) == ["a dog runs"]
    (folder / "target.json").write_text((folder / "target.json").read_text().replace("dog", "hog"))
    with pytest.raises(ValueError, match="target.json.*checksum"):
        mc.Translator.load(folder)
