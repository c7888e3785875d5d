import numpy as np
import pytest

import minicnn as mc
from minicnn.backend import to_device

from ..support import assert_close

pytestmark = pytest.mark.gpu_only
X = np.random.default_rng(0).normal(size=(3, 3))


def test_a_backward_pass_that_is_wrong_only_on_the_gpu():
    @mc.op
    def double(xp, x):
        return 2 * x, lambda g: ((2 if xp is np else 2.001) * g,)

    assert mc.gradcheck(double, X).culprit == "double"


def test_functions_that_cannot_run_on_the_cpu():
    cupy, w = mc.backend.cupy(), to_device(X, "gpu")
    assert mc.gradcheck(lambda x: (x @ w)[x > 0].tanh(), w)
    assert mc.gradcheck(cupy.sin, w, backward=lambda g, x: g * cupy.cos(x))
    assert mc.check_causal(lambda x: x @ w, w[None])
    assert_close(mc.hvp(lambda x: (x * x * w).sum(), [w], [w])[0], 2 * X * X)
