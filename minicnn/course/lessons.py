"""The exercises, in teaching order. None holds a formula: each names an op and a case of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import ops


class Lesson(NamedTuple):
    title: str
    task: str
    op: Callable[..., Any]
    inputs: dict[str, Any]  # for each, the shape of random floats, or else the code that makes it
    case: str = ""  # rules that say what is so for these inputs: see plain.py
    fault: tuple[str, str] | None = None  # right code, and what is planted in its place
    check: str = ""  # the code that looks for a leak, if that is the task
    name: str = ""  # of the function, if not the op's own


SAME_SHAPES = "unbroadcast(_g, _shape) -> _g\n"
MATRIX = "as_rows(_x) -> _x\n"
WINDOWS = """
    shape -> p.shape
    as_rows(xp.concatenate(_taps, axis=2)) -> xp.concatenate(_taps, axis=2).reshape(-1, k * C)
    as_rows(_g) -> _g.reshape(-1, out)
"""
PADDED = WINDOWS + "dilation -> 1; _bias_and_reach(xp, x, w, b, _d) -> (b, len(w) - 1)\n"
MASK = "np.arange(5) < np.array([[5], [3]])"

LESSONS = {
    "multiply": Lesson(
        "The product rule",
        "Two vectors are multiplied, element by element. In which outputs does a[i] appear, and "
        "with what slope?",
        ops.multiply,
        {"a": (4,), "b": (4,)},
        SAME_SHAPES,
    ),
    "divide": Lesson(
        "The quotient rule",
        "Two vectors are divided, element by element. `backward` may use y, too.",
        ops.divide,
        {"a": (4,), "b": (4,)},
        SAME_SHAPES,
    ),
    "tanh": Lesson(
        "A nonlinearity, from its own output",
        "The slope of tanh can be written with y alone.",
        ops.tanh,
        {"x": (4,)},
    ),
    "broadcast": Lesson(
        "Why a broadcast becomes a sum",
        "NumPy copies a along one axis and b along another, so each of their elements appears in "
        "several outputs. Each gradient must have the shape of its input.",
        ops.add,
        {"a": (3, 1), "b": (4,)},
        "a_shape -> a.shape; b_shape -> b.shape",
    ),
    "sum": Lesson(
        "Why a sum becomes a broadcast",
        "Each row of x is added up, so g has one number for each row.",
        ops.sum,
        {"x": (3, 4)},
        "axis -> 1; keepdims -> False; y -> column",
        name="row_sums",
    ),
    "matmul": Lesson(
        "The matrix product",
        "y[i, k] is the sum over j of a[i, j] b[j, k]. The shapes leave few ways to combine g with "
        "a and b. `.T` and `.mT` transpose.",
        ops.matmul,
        {"a": (2, 3), "b": (3, 4)},
        SAME_SHAPES + "_x.ndim == 1 -> False; left -> a; right -> b; _x.reshape(_shape) -> _x",
    ),
    "linear": Lesson(
        "A linear layer",
        "x has a row for each token, and w a row for each output. All tokens share w and b.",
        ops.linear,
        {"x": (5, 3), "w": (4, 3), "b": (4,)},
        MATRIX + "b is None -> False; b is not None -> True; rows -> x\n"
        "_x.reshape(x.shape) -> _x; y.reshape(*_shape, len(w)) -> y",
    ),
    "embedding": Lesson(
        "Looking up rows, some of them twice",
        "Each id picks a row of the table. Mind the id that is repeated: `z[ids] += ...` adds "
        "once for it, and `xp.add.at(z, ids, ...)` adds each time.",
        ops.shapes.index,
        {"table": (5, 3), "ids": "np.array([2, 0, 2, 4])"},
        "x -> table; key -> ids; out -> dtable; not any(_parts) -> False",
        name="embedding",
    ),
    "softmax": Lesson(
        "Softmax: every output depends on every input",
        "Raising one x raises its own y and lowers the rest of its row. Find the slope of y[i] "
        "along x[j], and then the sum over i, without building that matrix.",
        ops.softmax,
        {"x": (3, 4)},
        "axis -> -1",
    ),
    "cross-entropy": Lesson(
        "Cross-entropy, straight from the logits",
        "Each row's loss is minus the logarithm of its target's probability. top + rest is the "
        "logarithm of the softmax's denominator.",
        ops.losses.smoothed_cross_entropy,
        {"logits": (3, 5), "targets": "np.array([4, 0, 2])"},
        MATRIX + "x -> logits; dx -> dlogits; y -> column; at_y -> at_targets\n"
        "share -> 0; extra -> 1; scored -> True; _x * True -> _x; xp.where(True, _x, 0) -> _x\n"
        "_x.reshape(logits.shape) -> _x",
        name="cross_entropy",
    ),
    "layer-norm": Lesson(
        "Layer norm",
        "x reaches n by three routes: directly, through the mean, and through r. All rows share "
        "the weight and the bias.",
        ops.layer_norm,
        {"x": (3, 5), "weight": (5,), "bias": (5,)},
        "eps -> 1e-5; means -> (mean_dn, mean_dn_n)\n"
        "_x.sum(-1, keepdims=True) / H -> _x.mean(-1, keepdims=True)\n"
        "dot_over(xp, tokens, g, n).reshape(H) -> (g * n).sum(0)",
    ),
    "weight-norm": Lesson(
        "Weight norm",
        "Each row of v is scaled to the length that the gain gives. Making a row longer changes "
        "nothing: what does that say about its gradient?",
        ops.weight_norm,
        {"v": (3, 4), "gain": (3, 1)},
        "axes -> 1",
    ),
    "glu": Lesson(
        "The gated linear unit",
        "The first half of u's channels is the content, and the second half opens or closes the "
        "gate on it. `xp.concatenate` joins the two halves of the gradient.",
        ops.glu,
        {"u": (3, 4)},
        "divmod(_n, 2) -> (_n // 2, _n % 2)",
    ),
    "convolution": Lesson(
        "Sliding a kernel",
        "p is (batch, time, channels), and w holds a matrix for each tap. With the windows laid "
        "out as rows this is a linear layer, but each position of p stands in several windows.",
        ops.conv.slide,
        {"p": (2, 6, 3), "w": (3, 3, 4), "b": (4,)},
        WINDOWS + "d -> 1",
    ),
    "causal-conv": Lesson(
        "The causal convolution",
        "Zeros go before x, so that no output sees a later input. Start from your answer to "
        "`convolution`. Which part of p is x?",
        ops.causal_conv,
        {"x": (2, 5, 3), "w": (3, 3, 4), "b": (4,)},
        "xp.zeros(shape, x.dtype) -> xp.zeros((len(x), r, x.shape[2]), x.dtype)\n"
        + PADDED
        + "past is None -> True; u -> y",
    ),
    "glu-conv": Lesson(
        "The encoder's convolution, with its gate and its mask",
        "The mask is False at padding. Go back through the gate, the convolution and the mask, "
        "with your answers to `glu` and `convolution`.",
        ops.glu_conv,
        {"x": (2, 5, 3), "w": (3, 3, 4), "b": (4,), "mask": MASK},
        PADDED + "mask is None -> False; divmod(_n, 2) -> (_n // 2, _n % 2)",
    ),
    "attention": Lesson(
        "ConvS2S's attention",
        "d and e make the query; z holds the keys and v the values. Take the steps in reverse: "
        "two matrix products, with a softmax between them.",
        ops.conv_attention,
        {"d": (2, 3, 4), "e": (2, 3, 4), "z": (2, 5, 4), "v": (2, 5, 4), "mask": MASK},
        "x -> s; y -> a; float(xp.finfo(_dtype).min) -> -np.inf\n"
        "real.sum(axis=2, keepdims=True, dtype=_dtype) -> real.sum(2, keepdims=True)",
    ),
    "gelu": Lesson(
        "GELU, the nonlinearity of a tree's nodes",
        "normal_cdf is the normal distribution function. Its slope is the normal density.",
        ops.gelu,
        {"x": (5,)},
    ),
    "tree": Lesson(
        "Hard routing through a tree",
        "Each row of x visits 3 of the 7 nodes. A small change leaves its path as it is, so treat "
        "`rows` as fixed. Tokens share nodes: `xp.add.at` adds up their gradients.",
        ops.hard_tree,
        {"x": (6, 4), "w_in": (7, 4), "w_out": (7, 4), "bias": (7,)},
        MATRIX + "K -> 1; D -> 3; tokens -> x; roots + node -> node; bias is None -> False\n"
        "_x.reshape(x.shape) -> _x; xp.stack(_x, 2).reshape(_rows, _D) -> xp.concatenate(_x, 1)",
    ),
}


def planted(lesson: str, title: str, right: str, wrong: str, check: str = "") -> Lesson:
    """An earlier exercise, solved but for one fault."""
    task = "One line of the backward pass is wrong. The forward pass is right."
    if check:
        task = "One line of the forward pass lets an output see what it must not."
    return LESSONS[lesson]._replace(title=title, task=task, fault=(right, wrong), check=check)


CAUSAL = """\
expected = mc.ops.causal_conv(x, w, b)
report = mc.check_causal(lambda x: causal_conv(x, w, b), x)"""
PADDED_CONVOLUTION = """

def layer(x, lengths):
    return glu_conv(x, w, b, np.arange(x.shape[1]) < lengths[:, None])


expected = mc.ops.glu_conv(x, w, b, mask)
report = mc.check_padding(layer, x, mask.sum(1))"""
PADDED_ATTENTION = """

def layer(z, lengths):
    return conv_attention(d, e, z, 2 * z, np.arange(z.shape[1]) < lengths[:, None])


expected, _ = mc.ops.conv_attention(d, e, z, v, mask)
report = mc.check_padding(layer, z, mask.sum(1))"""

LESSONS |= {
    "bug-attention": planted(
        "attention", "Find the bug: a gradient of the wrong size", "SQRT_HALF * dq", "dq"
    ),
    "bug-convolution": planted(
        "convolution", "Find the bug: a gradient that is right in places", "] += ", "] = "
    ),
    "leak-future": planted(
        "causal-conv",
        "Find the leak: a decoder that sees the future",
        *("[before, x]", "[x, before]", CAUSAL),
    ),
    "leak-padding": planted(
        "glu-conv",
        "Find the leak: a convolution that reads the padding",
        *("xp.where(mask[:, :, None], x, 0)", "x", PADDED_CONVOLUTION),
    ),
    "leak-scores": planted(
        "attention",
        "Find the leak: attention that rests on the padding",
        *("-np.inf", "0", PADDED_ATTENTION),
    ),
    "leak-length": planted(
        "attention",
        "Find the leak: an output that depends on the amount of padding",
        *("real.sum(2, keepdims=True)", "real.shape[2]", PADDED_ATTENTION),
    ),
}
