"""Every built-in op's backward pass, over random shapes, against its numerical derivative."""

import ast
import inspect
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minicnn as mc
from minicnn.autograd import watch
from minicnn.checks.strategies import draws
from minicnn.selfcheck import Draw, model_and_mask_cases, op_cases

from ..support import assert_close


def built_in_ops():
    """Found in the source, so that a new op with no case fails the suite."""
    return sorted(
        node.name
        for package in ("ops", "seq2seq")
        for path in Path(mc.__file__).parent.glob(f"{package}/*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if "op" in map(ast.unparse, getattr(node, "decorator_list", []))
    )


def test_every_op_and_every_public_function_has_a_case():
    cases, calls = op_cases(Draw(0)), []
    with watch(calls.append):
        for f, *inputs in cases.values():
            f(*(mc.tensor(x) if np.asarray(x).dtype.kind == "f" else x for x in inputs))
    assert {call.op.__name__ for call in calls} == set(built_in_ops())
    assert {name for name, x in vars(mc.ops).items() if inspect.isfunction(x)} <= cases.keys()


@pytest.mark.parametrize("name", op_cases(Draw(0)))
@given(data=st.data())
def test_gradients_in_both_precisions(name, data):
    f, *inputs = op_cases(data.draw(draws()))[name]
    report = mc.gradcheck(f, *inputs)
    assert report and not report.details, report  # details would say "not safe for complex numbers"

    results = []
    for dtype in np.float64, np.float32:
        floats = {i: x for i, x in enumerate(inputs) if np.asarray(x).dtype.kind == "f"}
        tensors = {i: mc.tensor(x, requires_grad=True, dtype=dtype) for i, x in floats.items()}
        with mc.seeded(0):
            y = f(*(tensors.get(i, x) for i, x in enumerate(inputs)))
        y = y if isinstance(y, mc.Tensor) else y[0]
        g = np.random.default_rng(0).normal(size=y.shape)
        results.append([y.data, *mc.grad(y, list(tensors.values()), g)])
    scale = max(1, *(float(abs(x).max()) for x in results[0] if x.size))
    for wide, narrow in zip(*results):
        assert narrow.dtype == np.float32
        assert_close(narrow, wide, atol=1e-4 * scale)


@pytest.mark.parametrize(
    "key", model_and_mask_cases(Draw(0)), ids=lambda key: f"{key[0]}-{key[1].__name__}"
)
@given(data=st.data())
def test_models_and_masks(key, data):
    report = key[1](*model_and_mask_cases(data.draw(draws()))[key])
    assert report, report


def test_the_compiled_kernels_and_their_array_definitions_both_differentiate(kernels):
    for name in "hard_tree", "embedding":
        mc.checks.assert_gradients(*op_cases(Draw(1))[name])
