"""The full-size UltraFastBERT on 128 tokens, beside its dense twin in PyTorch."""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import minicnn as mc
from minicnn.models.ultrafastbert import sinusoids

from . import torch_peer
from .harness import agree, row, seconds

DISTILBERT = "distilbert/distilbert-base-uncased"


@torch.inference_mode()
def torch_bert(p, ids, positions, feedforward):
    def norm(name, x):
        return F.layer_norm(x, (768,), p[f"{name}.weight"], p[f"{name}.bias"], 1e-12)

    x = norm("embedding_norm", p["embedding.weight"][ids] + p["position_scale"] * positions)
    for layer in (f"layers.{i}" for i in range(16)):
        u = F.linear(norm(f"{layer}.norm1", x), p[f"{layer}.query_key_value.weight"])
        heads = F.scaled_dot_product_attention(*u.view(1, 128, 12, 3, 64).permute(3, 0, 2, 1, 4))
        x = x + F.linear(heads.transpose(1, 2).reshape(128, 768), p[f"{layer}.dense.weight"])
        weights = (p[f"{layer}.ffn.{name}"] for name in ("w_in", "w_out", "bias"))
        x = x + feedforward(norm(f"{layer}.norm2", x), *weights, 1, 12)
    return F.linear(norm("final_norm", x), p["embedding.weight"])


@mc.no_grad()
def run(options):
    mc.seed(0)
    model, ids = (
        mc.models.UltraFastBERT().eval(),
        np.random.default_rng(0).integers(32768, size=128),
    )
    weights = {name: torch.tensor(w) for name, w in model.state_dict().items()}
    inputs = weights, torch.from_numpy(ids), torch.from_numpy(sinusoids(128, 768)).float()
    tree, dense = torch_peer.tree_with_dense_top, torch_peer.dense
    agree("UltraFastBERT", model(ids[None])[0], torch_bert(*inputs, tree), 1e-2, share=0.95)
    peers = (lambda f=f: torch_bert(*inputs, f) for f in (dense, tree))
    us, twin, same = seconds(lambda: model(ids[None]), *peers, budget=1)
    row("16 layers, 1×12 trees", us, ("PyTorch dense", twin, 2), ("PyTorch trees", same, None))


class Encoder(torch.nn.Module):
    def __init__(self):
        from transformers import AutoModel

        super().__init__()
        self.bert = AutoModel.from_pretrained(DISTILBERT)

    def forward(self, ids, mask):
        return self.bert(input_ids=ids, attention_mask=mask)[0]


def peers(example):
    """DistilBERT's encoder in transformers and in ONNX Runtime, as functions of NumPy arrays."""
    import onnxruntime

    model, graph, names = Encoder().eval(), io.BytesIO(), ["ids", "mask"]
    axes = dict.fromkeys(names, {0: "batch", 1: "time"})
    example = tuple(map(torch.from_numpy, example))
    torch.onnx.export(model, example, graph, input_names=names, dynamic_axes=axes, dynamo=False)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = mc.backend.thread_count()
    session = onnxruntime.InferenceSession(graph.getvalue(), settings)

    @torch.inference_mode()
    def transformers(*batch):
        return model(*map(torch.from_numpy, batch)).numpy()

    return transformers, lambda *batch: session.run(None, dict(zip(names, batch)))[0]


@mc.no_grad()
def inference(folders, lines):
    """Every contender gets the same batches: 32 sentences of similar length."""
    dense, trees = map(mc.bert.Classifier.load, folders)
    rows = dense.rows(list(map(dense.vocabulary.encode, lines)))
    groups = np.array_split(np.argsort(rows.lengths), len(lines) // 32)
    batches = [(ids, mask.astype(int)) for ids, mask in map(rows.padded, groups)]
    others = peers(batches[0])
    ours = mc.interop.load_bert(DISTILBERT).encode(*batches[-1])
    for name, peer in zip(("transformers", "ONNX Runtime"), others):
        agree(name, ours, peer(*batches[-1]), 1e-4)
    with mc.accel.disabled():
        plain = trees.bert.encode(*batches[0])
    agree("trees", trees.bert.encode(*batches[0]), plain, share=0.9)

    in_turn = (lambda f=f: [f(*batch) for batch in batches] for f in (dense, trees, *others))
    at_once = (
        lambda m=m: mc.backend.parallel_map(lambda b: m(*b), batches) for m in (dense, trees)
    )
    *costs, torch_cost, onnx_cost = seconds(*at_once, *in_turn, budget=0.01)
    ways = [(kind, way) for way in ("a batch on each core", "batches in turn") for kind in (0, 1)]
    for (kind, way), cost in zip(ways, costs):
        label = f"{len(lines)} sentences, {('dense', 'trees')[kind]}, {way}"
        target = (1, 2.5)[kind]
        row(label, cost, ("transformers", torch_cost, target), ("ONNX Runtime", onnx_cost, None))


def commands(folders, pairs):
    """The best of three runs of `minicnn classify`, from the start of the process to its end."""
    costs, accuracies = [np.inf] * 2, [0] * 2
    with tempfile.TemporaryDirectory() as home:
        (path := Path(home) / "lines").write_text("".join(f"{text}\n" for text, _ in pairs))
        for i in [0, 1] * 3:
            command = sys.executable, "-m", "minicnn", "classify", folders[i], path
            started = time.perf_counter()
            labels = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            costs[i] = min(costs[i], time.perf_counter() - started)
            right = [a == b for a, (_, b) in zip(labels.splitlines(), pairs, strict=True)]
            accuracies[i] = np.mean(right)
    print("classify is right on {:.1%} (dense) and {:.1%} (trees)".format(*accuracies))
    row(
        f"classify with trees, {len(pairs):,} sentences", costs[1], ("dense", costs[0], 2), unit="s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"Classifiers fine-tuned from {DISTILBERT}.")
    parser.add_argument("folders", nargs=2, metavar="DIR", help="the dense one, then the trees")
    parser.add_argument("table", help="of text and label; its rows are repeated as needed")
    options = parser.parse_args()
    table = mc.text.read_pairs(options.table, header=True)
    table = [table[i % len(table)] for i in range(2000)]
    inference(options.folders, [text for text, _ in table[:384]])
    commands(options.folders, table)
