import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minicnn as mc
from minicnn import accel, ops
from minicnn.accel.parity import twins_that_ran
from minicnn.backend import twins
from minicnn.checks.strategies import draws
from minicnn.selfcheck import Draw, check_twins, twin_cases

from ..support import assert_close

pytestmark = pytest.mark.accel


@settings(max_examples=max(3, settings().max_examples // 10))
@given(st.data())
def test_every_twin_equals_its_plain_form(two_threads, data):
    for name, work in twin_cases(data.draw(draws())).items():
        assert (report := check_twins(work)), (name, report)


def test_those_cases_reach_every_twin_and_every_kernel():
    pytest.importorskip("numba")
    with twins_that_ran() as ran:
        for work in twin_cases(Draw(0)).values():
            assert check_twins(work)
    own = [twin for twin in twins.TWINS if twin.device == mc.backend.default_device()]
    assert len(own) > 8 and len(twins.FORMULAS) > 10
    assert [x for x in [*own, *twins.FORMULAS] if x not in ran] == []


def test_a_wrong_twin_is_caught(monkeypatch):
    def wrong(xp, formula, *operands):
        return formula(xp, *operands) * 1.0001

    library = twins.LIBRARIES[mc.backend.default_device()]
    planted = twins.Twin(wrong, twins.elementwise, "", lambda *_: True)
    monkeypatch.setitem(twins.elementwise.twins, library, [planted])
    assert not check_twins(twin_cases(Draw(0))["gelu"])


def test_one_switch_turns_them_all_off():
    with twins_that_ran() as ran, accel.disabled():
        twin_cases(Draw(0))["training steps"]()
    assert not ran
    code = "from minicnn.backend import twins; assert not twins.enabled.get()"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"MINICNN_ACCEL": "0"}, check=True
    )


@pytest.mark.cpu_only
def test_a_broken_numba_costs_one_line_and_not_the_run(tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('needs NumPy 1.0\\nor less')")
    code = f"""if True:
        import sys; sys.path.insert(0, {str(tmp_path)!r})
        import numpy as np, minicnn as mc
        layer = mc.nn.FastFeedForward(8, 4)
        for _ in range(2):
            layer(np.ones((40_000, 8))).sum().backward()
        print(layer.w_in.grad.any())
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "True\n" and result.stderr.count("\n") == 1
    assert "Numba" in result.stderr and "needs NumPy 1.0" in result.stderr


@pytest.mark.cpu_only
def test_a_damaged_cache_costs_one_line_and_not_the_run(monkeypatch, caplog):
    def damaged(*_):
        raise EOFError("Ran out of input")

    pytest.importorskip("numba")
    monkeypatch.setattr(accel.switches, "_failures", [])
    monkeypatch.setattr(accel.switches.numba_module("loops"), "compiled", damaged)
    for _ in range(2):
        assert_close(ops.gelu(np.full(1 << 18, 9, np.float32))[-1], 9)
    assert len(caplog.records) == 1 and "without Numba" in caplog.text


@pytest.mark.cpu_only
def test_the_compiled_exponential_is_right_over_all_of_float32():
    pytest.importorskip("numba")
    x = np.r_[np.linspace(-110, 90, 400_001), -np.inf, np.inf, np.nan, -3e38].astype(np.float32)
    zero = np.zeros(1, np.float32)
    with twins_that_ran() as ran, np.errstate(over="ignore"):
        ours, exact = ops.activations.probability(np, x, zero, zero), np.exp(x.astype(float))
        exact = exact.astype(np.float32)
    assert "elementwise_in_one_pass" in {getattr(twin, "fast", twin).__name__ for twin in ran}
    np.testing.assert_allclose(ours, exact, rtol=2.4e-7, atol=1.5e-45)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "shape", [(3, 5, 7, 600), (1, 70_000), (70_000,), (70_000, 1), (9, 1, 8000)]
)
def test_loops_take_any_layout_and_any_number_of_threads(kernels, monkeypatch, shape):
    monkeypatch.setattr(accel.elementwise, "THREADED", 0)
    monkeypatch.setattr(accel.elementwise, "PIECE", 5000)
    monkeypatch.setattr(accel.elementwise, "thread_count", lambda: 3)
    x = np.random.default_rng(0).standard_normal(shape[::-1], np.float32).T
    for a, b in (x, x[::-1]), (x, x[:1]), (x[..., :1], x), (x, x[..., :1]), (x, x[(0,) * x.ndim]):
        with accel.sustained():
            assert_close(ops.residual(a, b), (a + b) * 0.5**0.5, atol=1e-6)
