"""Hard against soft routing, in the earlier design of fast feedforward networks.

There the nodes only route, and each leaf is a small network (Belcak and Wattenhofer 2023, "Fast
Feedforward Networks"). Training mixes all leaves by the chance of reaching them, which gives the
nodes a gradient. Inference takes one leaf, and no leaf was trained to be right alone: with no
penalty, the hard tree is far worse than predicting 0. A penalty on the entropy of the decisions
narrows the gap without closing it, and makes the soft fit worse.
"""

import numpy as np

import minicnn as mc
from minicnn import nn, ops


class LeafTree(nn.Module):
    def __init__(self, inputs, hidden, outputs, depth):
        leaves, self.depth = 2**depth, depth
        self.node_weights = nn.init.uniform((leaves - 1, inputs), inputs**-0.5)
        self.node_biases = nn.init.uniform((leaves - 1, 1), inputs**-0.5)
        self.w1s = nn.init.uniform((leaves, inputs, hidden), inputs**-0.5)
        self.b1s = nn.init.uniform((leaves, hidden), inputs**-0.5)
        self.w2s = nn.init.uniform((leaves, hidden, outputs), hidden**-0.5)
        self.b2s = nn.init.uniform((leaves, outputs), hidden**-0.5)

    def logits(self, x):
        return self.node_weights @ x.T + self.node_biases  # (nodes, batch)

    def forward(self, x, hard=False):
        logits = self.logits(x)
        right = ops.where(logits >= 0, 1.0, 0 * logits) if hard else ops.sigmoid(logits)
        reach = np.ones((1, len(x)))  # the chance of reaching each node of a level
        for level in range(self.depth):
            p = right[2**level - 1 : 2 ** (level + 1) - 1]
            reach = ops.stack([reach * (1 - p), reach * p], axis=1).reshape(-1, len(x))
        leaves = (x @ self.w1s + self.b1s[:, None]).relu() @ self.w2s + self.b2s[:, None]
        return (reach[:, :, None] * leaves).sum(axis=0)

    def entropy(self, x):
        """Of each node's decision, averaged over the batch."""
        p = ops.sigmoid(self.logits(x)).clip(1e-6, 1 - 1e-6)
        return -(p * p.log() + (1 - p) * (1 - p).log()).mean(axis=1)


if __name__ == "__main__":
    x = np.random.default_rng(0).normal(size=(256, 2))
    y = np.sin(2 * x[:, :1]) * x[:, 1:]
    print(f"Predicting 0 has a mean squared error of {np.mean(y**2):.3f}")
    print("entropy penalty   soft error   hard error")
    for penalty in 0.0, 0.1, 1.0:
        mc.seed(0)
        tree = LeafTree(2, 4, 1, depth=3)
        optimizer = nn.Adam(tree.parameters(), lr=0.03)
        for step in range(400):
            optimizer.zero_grad()
            hardening = penalty * (step / 400) * tree.entropy(x).sum()
            (((tree(x) - y) ** 2).mean() + hardening).backward()
            optimizer.step()
        soft, hard = (((tree(x, hard) - y) ** 2).mean().item() for hard in (False, True))
        print(f"{penalty:15} {soft:12.3f} {hard:12.3f}")
