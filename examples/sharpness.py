"""The top Hessian eigenvalue of a small ConvS2S, with and without weight norm.

Gradient descent on a bowl of curvature λ is stable only at rates below 2 / λ. Weight norm starts
with gain = ‖v‖, where it hardly changes λ. But w = gain · v / ‖v‖, so the length of v is free: the
same model is sharper with a short v, and flatter with a long one. Give factors for v as arguments.
"""

import sys

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

import minicnn as mc


def top_eigenvalue(loss, parameters):
    """Lanczos's method needs only products of the Hessian with vectors."""
    ends = np.cumsum([p.size for p in parameters])

    def times(flat):
        tangents = [v.reshape(p.shape) for v, p in zip(np.split(flat, ends[:-1]), parameters)]
        products = mc.hvp(lambda *_: loss(), parameters, tangents)
        return np.concatenate([product.ravel() for product in products])

    hessian = LinearOperator((ends[-1], ends[-1]), times, dtype=float)
    start = np.random.default_rng(0).normal(size=ends[-1])
    return eigsh(hessian, 1, which="LA", v0=start, ncv=10, tol=1e-2)[0][0]


def build(stretch=1, weight_norm=True):
    """The same function of the ids each time, in other coordinates."""
    with mc.seeded(0):
        layers = {"encoder_layers": ((8, 3),), "decoder_layers": ((8, 3),)}
        lengths = {"max_source_length": 5, "max_target_length": 5}
        model = mc.models.ConvS2S(8, 8, embed_dim=8, dropout=0, **layers, **lengths)
    for _, layer in model.to(dtype=np.float64).named_modules():
        if hasattr(layer, "weight_v") and weight_norm:
            layer.weight_v.data = stretch * layer.weight_v.numpy()
        elif hasattr(layer, "weight_v"):
            layer.weight_v.data = layer.weight().numpy()
            layer.weight = lambda w=layer.weight_v: w
            del layer.weight_g
    return model


def loss_of(model):
    """The task is to reverse a sentence."""
    src = np.random.default_rng(0).integers(3, 8, size=(6, 4))
    prev = np.c_[np.full(6, 2), src[:, :0:-1]]
    return lambda: mc.ops.cross_entropy(model(src, prev), src[:, ::-1]).mean()


if __name__ == "__main__":
    models = {"no weight norm": build(weight_norm=False)}
    for stretch in map(float, sys.argv[1:] or [1, 0.1, 10]):
        models[f"weight norm, v × {stretch:g}"] = build(stretch)
    for name, model in models.items():
        top = top_eigenvalue(loss := loss_of(model), model.parameters())
        print(f"{name:21} loss {loss().item():.4f}  λ {top:5.2f}  largest rate {2 / top:.2f}")
