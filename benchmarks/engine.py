"""The engine's own cost: a chain of 100,000 ops on tiny arrays, forward and backward."""

import importlib

import numpy as np

from .harness import agree, isolated, row, seconds

OPS = 100_000
CHAINS = {  # a link, and how many ops it has
    "y + x": (lambda y, x: y + x, 1),
    "y * x": (lambda y, x: y * x, 1),
    "y * 1.00001 + 0.5": (lambda y, x: y * 1.00001 + 0.5, 2),
    "tanh(y * x) * 0.5 + x": (lambda y, x: (y * x).tanh() * 0.5 + x, 4),
}


def measure(label, *libraries):
    """The time for each op, and the gradient, in the last of the libraries that it imports."""
    *_, library = map(importlib.import_module, libraries)
    (link, ops), x = CHAINS[label], library.tensor(np.ones(4), requires_grad=True)

    def chain():
        x.grad, y = None, x
        for _ in range(OPS // ops):
            y = link(y, x)
        y.sum().backward()

    return seconds(chain, rounds=5)[0] / OPS, np.array(x.grad.tolist())


def run(options):
    for label in list(CHAINS)[-1 if options.quick else 0 :]:
        # Python's cycle collector walks all that is imported, so each has a process to itself.
        (us, ours), (them, theirs), (beside, _) = (
            isolated(measure, label, *libraries)[0]
            for libraries in (["minicnn"], ["torch"], ["torch", "minicnn"])
        )
        agree(label, ours, theirs)
        row(label, us, ("PyTorch", them, 1 / 1.2), unit="µs")
        row("  with PyTorch imported too", beside, unit="µs")
