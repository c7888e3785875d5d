"""Sums of products in Einstein's notation."""

import string
from typing import Any

from ..autograd import OpResult, Tensor, op
from ..backend import Array, ArrayModule, Numbers
from .arithmetic import unbroadcast


@op
def contract(xp: ArrayModule, *factors: Numbers, labels: list[str], result: str) -> OpResult:
    """y[result] = Σ Π factor[its labels], over the labels that the result lacks.

    That is linear in each factor, whose gradient is therefore the same sum with g in its place.
    Ones supply a label that only the factor had, and an identity matrix a label that it repeats.
    """

    def gradient(i: int, g: Array) -> Array:
        terms, own = [*zip(labels, factors)], ""
        terms[i] = result, g
        for label, n in zip(labels[i], factors[i].shape):
            if label in own:
                own += _spare("".join(labels) + own)[0]
                terms.append((label + own[-1], xp.eye(n, dtype=g.dtype)))
            else:
                own += label
                terms.append((label, xp.ones(n, g.dtype)))
        names, arrays = zip(*terms)
        dx = xp.einsum(f"{','.join(names)}->{own}", *arrays, optimize=True)
        return unbroadcast(dx, factors[i].shape)

    y = xp.einsum(f"{','.join(labels)}->{result}", *factors, optimize=True)
    return y, lambda g: [gradient(i, g) for i in range(len(factors))]


def einsum(subscripts: str, *factors: Any) -> Tensor:
    """As NumPy's: "ij,jk->ik" is a matrix product, "ii" a trace, and "..." any further axes."""
    left, arrow, result = subscripts.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(factors):
        raise ValueError(f"{subscripts!r} is for {len(terms)} tensors, not {len(factors)}")
    counts = [max(0, x.ndim + 3 - len(t)) * ("..." in t) for t, x in zip(terms, factors)]
    dots = [_spare(subscripts)[:count][::-1] for count in counts]  # aligned on the right
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    labels = [term.replace("...", axes) for term, axes in zip(terms, dots)]
    return contract(*factors, labels=labels, result=result.replace("...", max(dots, key=len)))


def _spare(used: str) -> str:
    return "".join(letter for letter in string.ascii_letters if letter not in used)
