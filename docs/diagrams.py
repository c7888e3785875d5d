"""A diagram of each chapter's worked example. Every number comes from running the op."""

import numpy as np

import minicnn as mc
from minicnn import ops
from minicnn.plots.canvas import Canvas

VALUE, PADDING, PICKED, RED = "#dbe9f6", "#eeeeee", "#ffe08a", "#c0392b"


class Sheet:
    """Boxes and arrows, placed in inches."""

    def __init__(self, width, height, key):
        self.figure = Canvas(width, height + 0.6)
        self.figure.key(key | {"red numbers and arrows: gradients": RED})
        self.axes = self.figure.subplots()
        self.axes.set(xlim=(0, width), ylim=(0, height))
        self.axes.set_axis_off()

    def text(self, x, y, text, colour="black", ha="center", **style):
        return self.axes.text(x, y, text, color=colour, ha=ha, va="center", size=11, **style)

    def box(self, x, y, text, fill=VALUE):
        shape = {"boxstyle": "round,pad=0.4", "fc": fill, "ec": "gray"}
        return self.text(x, y, text.center(3), bbox=shape)

    def arrow(self, start, end, label="", colour="black", bend=0.0, along=0.5):
        style = {"arrowstyle": "->", "color": colour, "connectionstyle": f"arc3,rad={bend}"}
        ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
        a, b = np.array(start.get_position()), np.array(end.get_position())
        self.axes.annotate("", b, a, arrowprops=style | ends, zorder=4)
        if label:
            blank = {"fc": "white", "ec": "none", "pad": 1}
            self.text(*(a + along * (b - a)), label, colour, bbox=blank, zorder=5)


def numbers(array):
    return [f"{round(x, 3) + 0:g}".replace("-", "−") for x in np.asarray(array, float).ravel()]


def vector(array):
    return f"({', '.join(numbers(array))})"


def leaf(values, *shape):
    return mc.tensor(np.reshape(values, shape), requires_grad=True, dtype=float)


def windows_and_gate():
    x, w = leaf([1, 2, 3], 1, 3, 1), leaf([1, 0, 0, 0, -1, 0], 3, 1, 2)
    u = ops.causal_conv(ops.pad(x, [(0, 0), (0, 1), (0, 0)]), w)[:, 1:]  # centred, with no gate
    y = ops.glu(u)
    assert np.array_equal(y.numpy(), ops.glu_conv(x, w).numpy())
    du, dx = mc.grad(y.sum(), [u, x])
    sheet = Sheet(10, 4, {"zero padding": PADDING, "the window of t = 1": PICKED})
    sheet.text(2.7, 3.85, "Each output reads a window of k = 3", weight="bold")
    fills = PADDING, PICKED, PICKED, PICKED, PADDING
    inputs = [sheet.box(0.7 + i, 0.8, n, fills[i]) for i, n in enumerate(["0", *numbers(x), "0"])]
    for t in range(3):
        A, B = numbers(u[0, t])
        output = sheet.box(1.7 + t, 2.8, f"A = {A}\nB = {B}", PICKED if t == 1 else VALUE)
        sheet.text(1.7 + t, 3.35, f"$u_{t}$")
        sheet.text(1.7 + t, 0.3, numbers(dx)[t], RED)
        for j in range(3):
            style = (f"$w_{j}$", "black") if t == 1 else ("", "lightgray")
            sheet.arrow(inputs[t + j], output, *style, along=0.3)
    sheet.text(0.1, 0.8, "x")
    sheet.text(0.1, 0.3, "dx", RED)

    sheet.text(7.7, 3.85, "The gate, at t = 1", weight="bold")
    (A, B), (dA, dB) = numbers(u[0, 1]), numbers(du[0, 1])
    content, opening = (
        sheet.box(at, 0.8, n, PICKED)
        for at, n in ((6.7, f"content A = {A}"), (8.7, f"gate B = {B}"))
    )
    gate = sheet.box(8.7, 1.9, f"σ(B) = {numbers(u[0, 1, 1].sigmoid())[0]}")
    output = sheet.box(7.7, 3, f"y = A σ(B) = {numbers(y)[1]}")
    for start, end in (content, output), (opening, gate), (gate, output):
        sheet.arrow(start, end)
        sheet.arrow(end, start, colour=RED, bend=0.35 if start is content else -0.45)
    sheet.text(8.9, 3.3, "g = 1", RED)
    sheet.text(6.7, 0.3, f"dA = {dA}", RED)
    sheet.text(8.7, 0.3, f"dB = {dB}", RED)
    return sheet.figure


def causal_shift():
    x, w = leaf([1, 2, 3, 4], 1, 4, 1), leaf([100, 10, 1], 3, 1, 1)
    y = ops.causal_conv(x, w)
    (dx,) = mc.grad(y[0, 2, 0], [x])
    sheet = Sheet(9, 4.2, {"k − 1 zeros, on the left only": PADDING, "what $y_2$ sees": PICKED})
    fills = PADDING, PADDING, PICKED, PICKED, PICKED, VALUE
    row = enumerate(["0", "0", *numbers(x)])
    inputs = [sheet.box(2.2 + 1.2 * i, 1.3, n, fills[i]) for i, n in row]
    words = "</s>", "a", "dog", "runs", "</s>"
    for t in range(4):
        at = 4.6 + 1.2 * t
        output = sheet.box(at, 3.1, numbers(y)[t], PICKED if t == 2 else VALUE)
        for j in range(3):
            style = (f"×{numbers(w)[j]}", "black") if t == 2 else ("", "lightgray")
            sheet.arrow(inputs[t + j], output, *style, along=0.3)
        sheet.text(at, 4, words[t + 1], style="italic")
        sheet.text(at, 3.6, str(int(t == 2)), RED)
        sheet.text(at, 0.8, numbers(dx)[t], RED)
        sheet.text(at, 0.3, words[t], style="italic")
    labels = {
        4: "must predict",
        3.6: "g",
        3.1: "y",
        1.3: "x",
        0.8: "dx",
        0.3: "reads the target, one place late",
    }
    for height, label in labels.items():
        sheet.text(0.1, height, label, RED if label in ("g", "dx") else "black", ha="left")
    return sheet.figure


def query_and_values():
    d = leaf([0.5**0.5], 1, 1, 1)
    z, v = leaf(np.log([1, 1, 2, 4, np.e**9]), 1, 5, 1), leaf([4, 0, 2, 6, 99], 1, 5, 1)
    c, a = ops.conv_attention(d, d.detach(), z, v, np.arange(5)[None] < 4)
    dd, dz, dv = mc.grad(c, [d, z, v])
    sheet = Sheet(10, 4.6, {"padding: its weight is 0": PADDING, "query and context": PICKED})
    query = sheet.box(0.6, 2.2, "query\nq = 1", PICKED)
    context = sheet.box(
        9.1, 2.2, f"context\nc = √4 · {numbers(c / 2)[0]} = {numbers(c)[0]}", PICKED
    )
    sheet.text(0.6, 1.55, f"dq = {numbers(dd / 0.5**0.5)[0]}", RED)
    sheet.text(9.1, 1.55, "g = 1", RED)
    for at, title in (2.7, "keys z"), (4.75, "weights\na = softmax(q z)"), (6.8, "values v"):
        sheet.text(at, 4.35, title, weight="bold")
    for j in range(5):
        height, fill = 3.8 - 0.8 * j, VALUE if j < 4 else PADDING
        columns = (2.7, z), (4.75, a), (6.8, v)
        key, weight, value = (sheet.box(at, height, numbers(row)[j], fill) for at, row in columns)
        colour = "black" if j < 4 else "lightgray"
        for start, end in (query, key), (key, weight), (value, context):
            sheet.arrow(start, end, colour=colour)
        sheet.arrow(weight, value, "×", colour)
        sheet.text(2.9, height - 0.34, f"dz = {numbers(dz)[j]}", RED, ha="left")
        sheet.text(6.6, height - 0.34, f"dv = {numbers(dv)[j]}", RED, ha="right")
    return sheet.figure


def one_path():
    w_in, w_out = np.ones((2, 7, 2))
    w_in[[0, 2, 5]], w_out[[0, 2]] = [(1, 0), (0, -0.5), (0, 1)], np.eye(2)
    x, b = leaf([1, 2], 2), leaf(np.zeros(7), 7)
    y, (rows,), (logits,) = ops.hard_tree(x, w_in, w_out, b)
    dx, delta = mc.grad(y.sum(), [x, b])
    sheet = Sheet(10, 4.6, {"not visited: no work, and no gradient": PADDING, "the path": PICKED})
    visited, nodes = dict(zip(rows.tolist(), logits)), []
    token = sheet.box(3, 4.3, f"x = {vector(x)}")
    output = sheet.box(9, 2.1, f"y =\n{vector(y)}")
    sheet.text(3.7, 4.3, f"dx = Σ δ $w^{{in}}$ = {vector(dx)}", RED, ha="left")
    sheet.text(9, 1.5, "g = (1, 1)", RED)
    for i in range(7):
        level = int(np.log2(i + 1))
        at, height = 6 * (i + 1.5 - 2**level) / 2**level, 3.4 - 1.3 * level
        text = f"node {i}" + (f"\nλ = {numbers(visited[i])[0]}" if i in visited else "")
        nodes.append(sheet.box(at, height, text, PICKED if i in visited else PADDING))
        parent = nodes[(i - 1) // 2] if i else token
        if i not in visited:
            sheet.arrow(parent, nodes[i], colour="lightgray")
            continue
        sheet.arrow(parent, nodes[i], ("λ ≤ 0" if i % 2 else "λ > 0") if i else "")
        term = f"+ {numbers(ops.gelu(visited[i]))[0]} · {vector(w_out[i])}".replace("+ −", "− ")
        share = sheet.box(6.9, height + 0.7 * (i == 5), term)
        sheet.arrow(nodes[i], share, bend=0)
        sheet.arrow(share, output)
        sheet.arrow(share, nodes[i], colour=RED, bend=0.15)
        place = (at + 0.4, height - 0.5) if i == 5 else (at - 0.5, height)
        sheet.text(*place, f"δ = {numbers(delta)[i]}", RED, ha="right")
    sheet.text(6.9, 3.85, "gelu(λ) $w^{out}$", weight="bold")
    return sheet.figure


DIAGRAMS = windows_and_gate, causal_shift, query_and_values, one_path
