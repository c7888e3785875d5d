"""A ConvS2S training step in JAX, jitted whole."""

import functools
import math

import jax
import jax.numpy as jnp

S = math.sqrt(0.5)


def convs2s_loss(p, src, prev, tgt, key, dropout, smoothing):
    keys = iter(jax.random.split(key, 64))

    def drop(x):
        if not dropout:
            return x
        return jnp.where(
            jax.random.bernoulli(next(keys), 1 - dropout, x.shape), x / (1 - dropout), 0
        )

    def weight(name, axes):
        v = p[f"{name}.weight_v"]
        return v * (p[f"{name}.weight_g"] * jax.lax.rsqrt((v * v).sum(axes, keepdims=True)))

    def product(x, w, b):  # XLA's CPU products are fastest with two axes
        return (x.reshape(-1, len(w)) @ w + b).reshape(*x.shape[:-1], -1)

    def linear(name, x):
        return product(x, weight(name, 1).T, p[f"{name}.bias"])

    def gated(name, x, causal):
        w = weight(name, (0, 1))
        left = len(w) - 1 if causal else (len(w) - 1) // 2
        padded = jnp.pad(drop(x), ((0, 0), (left, len(w) - 1 - left), (0, 0)))
        windows = jnp.concatenate([padded[:, j : j + x.shape[1]] for j in range(len(w))], 2)
        return jax.nn.glu(product(windows, w.reshape(-1, w.shape[2]), p[f"{name}.bias"]))

    def embed(side, ids):
        positions = p[f"{side}.embed_positions.weight"][2 : 2 + ids.shape[1]]
        return drop(p[f"{side}.embed_tokens.weight"][ids] + positions)

    def layers(side):
        return [i for i in range(99) if f"{side}.convolutions.{i}.bias" in p]

    mask, e = src != 1, embed("encoder", src)
    x = linear("encoder.fc1", e)
    for i in layers("encoder"):
        x = (gated(f"encoder.convolutions.{i}", x * mask[..., None], False) + x) * S
    z = linear("encoder.fc2", x)
    v, g = (z + e) * S, embed("decoder", prev)
    x = linear("decoder.fc1", g)
    for i in layers("decoder"):
        h, name = gated(f"decoder.convolutions.{i}", x, True), f"decoder.attention.{i}"
        scores = (linear(f"{name}.in_projection", h) + g) * S @ z.mT
        c = jax.nn.softmax(scores, where=mask[:, None]) @ v * jnp.sqrt(mask.sum(1))[:, None, None]
        x = ((linear(f"{name}.out_projection", c) + h) * S + x) * S
    lp = jax.nn.log_softmax(linear("decoder.fc3", drop(linear("decoder.fc2", x))))
    right = jnp.take_along_axis(lp, tgt[..., None], -1)[..., 0]
    losses = -(1 - smoothing) * right - smoothing / (lp.shape[-1] - 1) * (lp.sum(-1) - right)
    return (losses * (tgt != 1)).sum() / (tgt != 1).sum()


def start(weights):
    p = jax.tree.map(jnp.array, weights)
    return p, jax.tree.map(jnp.zeros_like, p), jax.tree.map(jnp.zeros_like, p), jnp.zeros((), int)


@functools.partial(jax.jit, static_argnums=(4, 5), donate_argnums=0)
def train_step(state, src, prev, tgt, dropout, smoothing):
    """Adam at rate 1e-3, after clipping the gradient to norm 1."""
    p, m, v, t = *state[:3], state[3] + 1
    key = jax.random.key(t, impl="rbg")
    loss, g = jax.value_and_grad(convs2s_loss)(p, src, prev, tgt, key, dropout, smoothing)
    norm = jnp.sqrt(sum((x * x).sum() for x in g.values()))
    scale = jnp.minimum(1, 1 / (norm + 1e-6))
    m = {k: 0.9 * m[k] + 0.1 * scale * g[k] for k in p}
    v = {k: 0.999 * v[k] + 0.001 * (scale * g[k]) ** 2 for k in p}
    p = {k: p[k] - 1e-3 * m[k] / (1 - 0.9**t) / (jnp.sqrt(v[k] / (1 - 0.999**t)) + 1e-8) for k in p}
    return (p, m, v, t), loss, norm
