"""What are trees worth? Predict a text's next character with each kind of feedforward layer.

Every forest has about 1,023 units, so the widest dense layer is its control for size. Its control
for time is read off the curve of the dense layers. Run it on one core: OMP_NUM_THREADS=1.
"""

import argparse
import time
from pydoc_data.topics import topics

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import minicnn as mc

CONTEXT, BATCH = 8, 512
DENSE = [(units, 1) for units in (10, 32, 96, 256, 1023)]
FORESTS = [(1, 10), (4, 8), (16, 6)]


class Model(mc.nn.Module):
    def __init__(self, alphabet, width, trees, depth):
        self.embedding = mc.nn.Embedding(alphabet, width // CONTEXT, options.variance)
        self.layer = mc.nn.FastFeedForward(width, depth, trees) if trees else None
        self.output = mc.nn.Linear(width, alphabet)

    def embed(self, windows):
        return self.embedding(windows[:, :-1]).reshape(len(windows), -1)

    def forward(self, windows):
        """Bits per character, for the last of each window."""
        x = self.embed(windows)
        x = x + self.layer(x) if self.layer else x
        return mc.ops.cross_entropy(self.output(x), windows[:, -1]).mean() / np.log(2).item()


def trial(trees, depth):
    """Held-out bits, the layer's CPU microseconds for a token, and CPU seconds of training."""
    mc.seed(options.seed)
    model, rng = Model(len(alphabet), options.width, trees, depth), np.random.default_rng(0)
    optimizer = mc.nn.Adam(model.parameters())
    model(held_out[:BATCH]).backward()  # compiling is not timed
    started = time.process_time()
    for step in range(options.steps):
        optimizer.lr = 0.01 * (128 / options.width) ** 0.5 * (1 - step / options.steps)
        optimizer.zero_grad()
        model(training[rng.integers(len(training), size=BATCH)]).backward()
        optimizer.step()
    seconds, passes = time.process_time() - started, []
    with mc.no_grad():
        for x in map(model.embed, np.split(held_out[: 20 * BATCH], 20)):
            started = time.process_time()
            _ = model.layer(x) if trees else x
            passes.append(time.process_time() - started)
        return model(held_out).item(), 1e6 * np.median(passes) / BATCH, seconds


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", nargs="?", help="a text file (default: Python's own help pages)")
parser.add_argument("--width", type=int, default=128, help=f"a multiple of {CONTEXT}")
parser.add_argument("--variance", type=float, default=0.01, help="of the embedding at the start")
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--plot", default="next_character.png")
options = parser.parse_args()

mc.backend.keep_freed_memory()
text = "\n".join(mc.text.read_lines(options.text) if options.text else topics.values())
alphabet, ids = np.unique(list(text), return_inverse=True)
windows = np.lib.stride_tricks.sliding_window_view(ids, CONTEXT + 1)
held_out, training = windows[: 40 * BATCH], windows[40 * BATCH + CONTEXT :]

print(f"{'layer':14}{'bits':7}{'µs':8}{'dense bits at that':20}{'training s':12}dense bits at that")
print(f"{'none':14}{trial(0, 1)[0]:.3f}")
dense, forests = (np.array([trial(*shape) for shape in shapes]) for shapes in (DENSE, FORESTS))
for (trees, depth), (bits, *costs) in zip(DENSE + FORESTS, [*dense, *forests]):
    controls = [
        f"{np.interp(np.log(cost), np.log(dense[:, i]), dense[:, 0]):.3f}" if depth > 1 else ""
        for i, cost in enumerate(costs, 1)
    ]
    name = f"trees {trees}×{depth}" if depth > 1 else f"dense {trees}"
    print(f"{name:14}{bits:<7.3f}{costs[0]:<8.2f}{controls[0]:20}{costs[1]:<12.1f}{controls[1]}")

figure = Figure(figsize=(8, 3.2), layout="constrained")
titles = "the layer's CPU µs for a token", "CPU seconds of training"
for i, axes in enumerate(figure.subplots(1, 2, sharey=True), 1):
    axes.semilogx(dense[:, i], dense[:, 0], "o-", label="dense")
    axes.semilogx(forests[:, i], forests[:, 0], "^", label="trees")
    for (trees, depth), found in zip(DENSE + FORESTS, [*dense, *forests]):
        name, offset = (f"{trees}×{depth}", (-10, -12)) if depth > 1 else (trees, (4, 4))
        axes.annotate(name, found[[i, 0]], xytext=offset, textcoords="offset points", size=8)
    axes.set(xlabel=titles[i - 1], ylabel="held-out bits per character" if i == 1 else "")
    axes.margins(0.12)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    axes.minorticks_off()
axes.legend(title=f"width {options.width}")
figure.savefig(options.plot, dpi=110)
