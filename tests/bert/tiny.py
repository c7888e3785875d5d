"""A tiny BERT in Hugging Face's layout, what it should compute, and toy data."""

import json
import random

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import erf, softmax

from minicnn.cli import main

GOOD, BAD, OTHER = ["good", "fine", "great"], ["bad", "poor", "awful"], ["a", "the", "film", "is"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *GOOD, *BAD, *OTHER, "Good", "##s", "."]
WIDTH, HEADS, UNITS, LAYERS, POSITIONS = 16, 2, 24, 2, 12
SIZES = {
    "bert": "hidden_size num_attention_heads intermediate_size num_hidden_layers",
    "distilbert": "dim n_heads hidden_dim n_layers",
}
# The parts of a layer in the order of their use, then those of the head.
NAMES = {
    "bert": (
        "bert.encoder.layer",
        "attention.self.query attention.self.key attention.self.value attention.output.dense "
        "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm",
        "cls.predictions.transform.dense cls.predictions.transform.LayerNorm cls.predictions.bias",
    ),
    "distilbert": (
        "distilbert.transformer.layer",
        "attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
        "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
        "vocab_transform vocab_layer_norm vocab_projector.bias",
    ),
}


def forward(kind, ids, mask, weights, labels=0):
    """BERT's logits, or a classifier's. Each weight that `weights` lacks is drawn and added."""
    rng, (stack, parts, head) = np.random.default_rng(0), NAMES[kind]

    def get(name, *shape):
        return weights.setdefault(name, rng.normal(0, 0.2, shape).astype(np.float32))

    def linear(name, x, size=WIDTH):
        return x @ get(f"{name}.weight", size, x.shape[-1]).T + get(f"{name}.bias", size)

    def norm(name, x):
        gain = weights.setdefault(f"{name}.weight", rng.uniform(0.5, 1.5, WIDTH).astype("f"))
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * gain + get(f"{name}.bias", WIDTH)

    def gelu(x):
        return x * (1 + erf(x / 2**0.5)) / 2

    table = get(f"{kind}.embeddings.word_embeddings.weight", len(WORDS), WIDTH)
    positions = get(f"{kind}.embeddings.position_embeddings.weight", POSITIONS, WIDTH)
    x = table[ids].astype(float) + positions[: ids.shape[1]]
    if kind == "bert":
        x += get("bert.embeddings.token_type_embeddings.weight", 2, WIDTH)[0]
    x = norm(f"{kind}.embeddings.LayerNorm", x)
    for layer in range(LAYERS):
        *qkv, out, norm1, up, down, norm2 = (f"{stack}.{layer}.{part}" for part in parts.split())
        q, k, v = (linear(name, x).reshape(*ids.shape, HEADS, -1) for name in qkv)
        scores = np.einsum("bthd,bshd->bhts", q, k) / (WIDTH / HEADS) ** 0.5
        a = softmax(np.where(mask[:, None, None], scores, -np.inf), axis=-1)
        x = norm(norm1, x + linear(out, np.einsum("bhts,bshd->bthd", a, v).reshape(x.shape)))
        x = norm(norm2, x + linear(down, gelu(linear(up, x, UNITS))))
    if labels and kind == "bert":
        return linear("classifier", np.tanh(linear("bert.pooler.dense", x[:, 0])), labels)
    if labels:
        return linear("classifier", linear("pre_classifier", x[:, 0]).clip(0), labels)
    transform, last_norm, bias = head.split()
    return norm(last_norm, gelu(linear(transform, x))) @ table.T + get(bias, len(WORDS))


def publish(folder, kind="bert", labels=0, cased=False, **settings):
    """Write the folder, and return the weights."""
    forward(kind, np.ones((1, 1), int), np.ones((1, 1), bool), weights := {}, labels)
    config = dict(zip(SIZES[kind].split(), (WIDTH, HEADS, UNITS, LAYERS)))
    config |= {"model_type": kind, "vocab_size": len(WORDS), "max_position_embeddings": POSITIONS}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | settings))
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": not cased}))
    (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    save_file(weights, folder / "model.safetensors")
    return weights


def reviews(count, seed=0):
    rng, pairs = random.Random(seed), []
    for _ in range(count):
        label, telling = rng.choice([("yes", GOOD), ("no", BAD)])
        words = [*rng.choices(OTHER, k=rng.randint(0, 4)), rng.choice(telling)]
        pairs.append((" ".join(rng.sample(words, len(words))), label))
    return pairs


def call(capsys, *arguments):
    """The status or the error's message, the lines of the output, and what went to stderr."""
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    out, errors = capsys.readouterr()
    return ended.value.code or 0, out.split("\n")[:-1], errors
