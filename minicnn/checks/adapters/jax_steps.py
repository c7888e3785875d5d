"""A traced JAX function, run step by step: in float64, whatever it was traced in."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

NARROW = tuple(map(np.dtype, (jnp.float32, jnp.float16, jnp.bfloat16)))
CALLS = "jit", "closed_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call"


def trace(f: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """With `jit` and `scan` unrolled. A new lambda keeps JAX from reusing an older trace."""
    with jax.disable_jit():
        return jax.make_jaxpr(lambda *xs: f(*xs))(*inputs)


def steps(program: Any, inputs: Sequence[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Each step with its inputs, and at last None with the outputs."""
    code = getattr(program, "jaxpr", program)
    values = dict(zip([*code.constvars, *code.invars], [*getattr(program, "consts", []), *inputs]))

    def read(names: Any) -> list[Any]:
        return [x.val if isinstance(x, core.Literal) else values[x] for x in names]

    for step in code.eqns:
        yield step, read(step.invars)
        values |= zip(step.outvars, _take(step, read(step.invars)))
    yield None, read(code.outvars)


def evaluate(program: Any, inputs: Sequence[Any]) -> list[Any]:
    *_, (_, outputs) = steps(program, inputs)
    return outputs


def _take(step: Any, inputs: list[Any]) -> list[Any]:
    """A step that meets a float64 is taken in float64."""
    name, params = step.primitive.name, step.params
    if name == "cond":
        return evaluate(params["branches"][int(inputs[0])], inputs[1:])
    if name in CALLS:
        return evaluate(params.get("jaxpr") or params["call_jaxpr"], inputs)
    if any(getattr(x, "dtype", None) == np.float64 for x in inputs):
        inputs = [
            jnp.asarray(x, np.float64) if _is_narrow(jax.typeof(x).dtype) else x for x in inputs
        ]
        params = {k: np.dtype(np.float64) if _is_narrow(x) else x for k, x in params.items()}
    result = step.primitive.bind(*inputs, **params)
    return result if step.primitive.multiple_results else [result]


def alone(step: Any, inputs: Sequence[Any]) -> list[Any]:
    """One step as it was traced, as a function that JAX can differentiate."""
    names, results = ([core.Var(x.aval) for x in side] for side in (step.invars, step.outvars))
    copy = step.replace(invars=names, outvars=results)
    code = step.params["call_jaxpr"].jaxpr.replace(invars=names, outvars=results, eqns=[copy])
    typed = [x.astype(name.aval.dtype) for x, name in zip(inputs, names)]
    return core.jaxpr_as_fun(core.ClosedJaxpr(code, []))(*typed)


def narrows(code: Any) -> bool:
    """Whether a step, here or in a program inside a step, makes a narrower float of a float64."""
    return any(
        (_is_narrow(step.params.get("new_dtype")) and _is_wide(step.invars[0].aval))
        or any(narrows(x) for x in jax.tree.leaves([*step.params.values()]) if hasattr(x, "eqns"))
        for step in code.eqns
    )


def _is_narrow(x: Any) -> bool:
    return isinstance(x, np.dtype) and x in NARROW


def _is_wide(kind: Any) -> bool:
    return kind.dtype == np.float64 and not kind.weak_type  # as a Python float is
