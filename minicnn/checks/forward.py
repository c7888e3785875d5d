"""Forward mode and curvature, from the complex step and with no second engine.

F(x + i h v) = F(x) + i h F'(x) v + O(h²). With F = f that gives the product of the Jacobian with v,
and with F = ∇f, which `backward` computes, the product of the Hessian with v.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..backend import Array, to_device
from .adapters.engine import Adapter
from .appeal import has_masked_row
from .nests import leaves, map_leaves
from .numeric import complex_step, norm
from .site import Site
from .subject import Point, Subject, split_like
from .trial import Trial
from .trust import at_kink, complex_step_holds


@np.errstate(all="ignore")
def jvp(f: Callable[..., Any], inputs: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """y = f(*inputs), and the rate dy at which it changes as the inputs move along the tangents.

    Both are NumPy arrays in float64, or containers of them. An input whose tangent is None stays
    put. An op that is not safe for complex numbers is refused with a TypeError, and so is a tangent
    that would pass through `detach`.
    """
    subject, graph = WithExtras(f, inputs, tangents), Moving(f, inputs, tangents)
    y = map_leaves(lambda _, x: np.array(to_device(x, "cpu")), subject.result(subject.point))
    slopes = subject.cut(_slope(subject, subject, subject.v), list(leaves(y).values()))
    if graph.disagrees():  # a wrong backward pass is no matter here, but a cut in the graph is
        report = Trial(graph, "complex", full=False).report()
        if report.verdict == "fail" and not report.culprit:
            raise TypeError("a value in f leaves the graph, as by detach, but keeps its tangent")
    by_name = {name: slopes.get(i) for i, name in enumerate(leaves(y))}
    return y, map_leaves(lambda name, _: by_name[name], y)


@np.errstate(all="ignore")
def hvp(f: Callable[..., Any], inputs: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
    """The Hessian of the scalar f(*inputs) times the tangents: a NumPy array for each input.

    The inputs may be parameters that f reads by itself, as in `model.parameters()`. An op whose
    forward or backward pass is not safe for complex numbers is refused with a TypeError.
    """
    subject = Moving(f, inputs, tangents)
    if (size := subject.value(subject.point).size) != 1:
        raise ValueError(f"for a Hessian, f must give one number, not {size}")
    if subject.disagrees():
        _slope(subject, subject, subject.v)  # raises if the complex step is the one at fault
        raise TypeError("backward does not give the derivative of f; `gradcheck` shows why")
    flat = _slope(Gradient(subject, np.ones(1)), subject, [*subject.v, np.zeros(1)])
    products = subject.arrays(split_like(flat, subject.point))
    return subject.arguments(lambda name, _: products.get(name))


class Moving(Adapter):
    """f with a direction v for each of its variables."""

    def __init__(self, f: Callable[..., Any], inputs: Any, tangents: Any) -> None:
        if not all(isinstance(x, (list, tuple)) for x in (inputs, tangents)):
            raise TypeError("inputs and tangents must be lists, with an array for each argument")
        if len(inputs) != len(tangents):
            raise ValueError(f"there are {len(inputs)} inputs but {len(tangents)} tangents")
        found = [leaves(v, f"input {i}").items() for i, v in enumerate(tangents)]
        self.tangents = {k: to_device(v, "cpu") for row in found for k, v in row if v is not None}
        super().__init__(f, inputs, seed=0)
        if strays := self.tangents.keys() - self.given().keys():
            raise ValueError(f"there is a tangent for {min(strays)}, which is not an array")
        self.v = []
        for name, shape in zip(self.names, self.shapes):
            if (v := self.tangents.get(name, np.zeros(shape))).shape != shape:
                raise ValueError(f"{name} has the shape {shape}, but its tangent has {v.shape}")
            self.v.append(v.astype(np.float64).ravel())

    def float_inputs(self, is_own: Any = None) -> dict[str, Any]:
        return {name: x for name, x in self.given().items() if name in self.tangents}

    def disagrees(self) -> bool:
        """Whether the backward pass claims another slope along v than the complex step finds."""
        site = Site(self, self.point, "complex")
        length = max(map(norm, self.v), default=0) or 1
        v = {i: step / length for i, step in enumerate(self.v)}
        claimed = site.gradients(self.point, site.g[None])
        terms = np.concatenate([[], *(dx[0] * v[i] for i, dx in enumerate(claimed))])
        gap = abs(terms.sum() - site.g @ site.tangent(self.point, v, "complex")[0])
        return gap > 1e-6 * norm(terms) + site.saturation and not at_kink(site)

    def variable(self, x: Any) -> Tensor:
        """A parameter stands for itself, so it moves also where f reads it from its model."""
        if isinstance(x, Tensor) and x.source is x and all(x is not y for y in self.variables):
            return x
        return Tensor(x, requires_grad=True, dtype=np.float64)


class WithExtras(Moving):
    def outputs(self, point: Point) -> list[Array]:
        """An op's extras have a derivative too."""
        return [to_device(y, "cpu") for y in leaves(self.result(point)).values()]


class Gradient(Subject):
    """A subject's backward pass, as a function of that subject's variables and of g."""

    def __init__(self, of: Subject, g: Array) -> None:
        super().__init__(of.f, of.inputs, of.seed)
        self.of, self.point, self.is_one_op = of, [*of.point, g], of.is_one_op

    def outputs(self, point: Point) -> list[Array]:
        *xs, g = (x.astype(np.result_type(*point)) for x in point)  # all complex, if one is
        return self.of.gradients(xs, g[None])


def _slope(F: Subject, f: Subject, v: Point) -> Array:
    """The derivative of F, which is f or its gradient, along v: if differences confirm it."""
    length = max((abs(step).max(initial=0) for step in v), default=0) or 1
    reach = {i: step / length for i, step in enumerate(v)}
    y, site = F.value(F.point), Site(F, F.point, "complex", reach=reach)
    moving = [i for i, step in reach.items() if step.any()]
    if moving and not (holds := complex_step_holds(site, moving)):
        _refuse_unsafe_ops(f, backward_too=F is not f)
        if holds is False and not has_masked_row(f):
            raise TypeError("f is not safe for complex numbers, in a step outside its ops")

    def line(t: complex) -> Array:
        return F.value([x + t * reach[i] for i, x in enumerate(F.point)])

    slope = complex_step(line)
    # A slope that grows as the step shrinks is infinite, as that of √x at 0.
    slope[abs(slope) > 2 * abs(complex_step(line, 2.0**-100))] *= np.inf
    return np.where(np.isnan(y), np.nan, length * slope)


def _refuse_unsafe_ops(f: Subject, backward_too: bool) -> None:
    for part in f.parts(f.point):
        passes = {"forward": part}
        if backward_too:
            passes["backward"] = Gradient(part, Site(part, part.point, "complex").g)
        for name, F in passes.items():
            site = Site(F, F.point, "complex")
            if any(complex_step_holds(site, [i]) is False for i, x in enumerate(F.point) if x.size):
                raise TypeError(
                    f"the {name} pass of the op {part.op_name!r} is not safe for complex numbers: "
                    "abs, var, sign and real buffers lose the imaginary part"
                )
