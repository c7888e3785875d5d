"""The full-size UltraFastBERT on 128 tokens, beside its dense twin in PyTorch."""

import numpy as np
import torch
import torch.nn.functional as F

import minicnn as mc
from minicnn.models.ultrafastbert import sinusoids

from . import torch_peer
from .harness import agree, row, seconds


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
