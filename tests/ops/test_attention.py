import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from minicnn import ops

from ..support import assert_close, host


@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(1, 4), st.integers(1, 5))
def test_conv_attention_equals_its_slow_twin(lengths, T, E):
    rng = np.random.default_rng(0)
    (d, e), (z, v) = (rng.normal(size=(2, len(lengths), steps, E)) for steps in (T, 6))
    mask = np.arange(6) < np.array(lengths)[:, None]
    c, a = ops.conv_attention(d, e, z, v, mask)
    for i, m in enumerate(lengths):
        for t in range(T):
            weights = np.exp(z[i, :m] @ (d[i, t] + e[i, t]) * np.sqrt(0.5))
            assert_close(c[i, t], m * np.sqrt(1 / m) * weights @ v[i, :m] / weights.sum())
        assert not host(a)[i, :, m:].any()
    assert_close(host(a).sum(axis=-1), np.ones((len(lengths), T)), atol=1e-14)
