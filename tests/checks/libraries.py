"""The same right and wrong backward passes in each library. The benchmark uses them too."""

import numpy as np


def leaky(xp, x):
    return xp.where(x > 0, x, 0.01 * x)


def cases(seed=0):
    """{a planted bug: (forward, the right backward, the wrong one, x)}, for any array module xp."""
    x = np.random.default_rng(seed).normal(size=(4, 6))
    near = np.where(abs(x) == abs(x).min(), -1e-7, abs(x))  # one element, just left of the kink

    def sine(damage, size=1.0):
        def right(xp, g, x):
            return size * g * xp.cos(x)

        return lambda xp, x: size * xp.sin(x), right, lambda *a: damage(right(*a), *a[1:]), x

    def kinked(x):
        def right(xp, g, x):
            return xp.where(x > 0, g, 0.01 * g)

        return leaky, right, lambda xp, g, x: g * (x > 0), x

    return {
        "one element doubled": sine(lambda dx, g, x: dx + dx * (x == x[1, 2])),
        "one element off by 1e-5": sine(lambda dx, g, x: dx + dx * (x == x[1, 2]) * 1e-5),
        "all off by 1e-5": sine(lambda dx, g, x: dx * (1 + 1e-5)),
        "doubled gradient of size 1e-12": sine(lambda dx, g, x: 2 * dx, 1e-12),
        "abs(g) for g": sine(lambda dx, g, x: dx * (g > 0) - dx * (g < 0)),
        "g cut off above 10": sine(lambda dx, g, x: dx * (abs(g) < 10)),
        "wrong on one side of a kink": kinked(x),
        "wrong only 1e-7 from a kink": kinked(near),
    }


def in_pytorch(forward, backward):
    import torch

    class Planted(torch.autograd.Function):
        @staticmethod
        def forward(context, *inputs):
            context.save_for_backward(*inputs)
            return forward(torch, *inputs)

        @staticmethod
        def backward(context, *gs):
            return backward(torch, *gs, *context.saved_tensors)

    return Planted.apply


def in_jax(forward, backward):
    import jax

    @jax.custom_vjp
    def planted(x):
        return forward(jax.numpy, x)

    planted.defvjp(lambda x: (planted(x), x), lambda x, g: (backward(jax.numpy, g, x),))
    return planted
