"""A first network: two layers, written by hand, learn to tell two spirals apart."""

import numpy as np

import minicnn as mc

rng = np.random.default_rng(0)
radius, labels = rng.uniform(0.1, 1, 200), np.arange(200) % 2
angle = 6 * radius + np.pi * labels
points = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])

shapes = (2, 32), (32,), (32, 2)
w1, b1, w2 = parameters = [mc.tensor(rng.normal(size=s), requires_grad=True) for s in shapes]

for step in range(2001):
    logits = (points @ w1 + b1).relu() @ w2
    loss = mc.ops.cross_entropy(logits, labels).mean()
    loss.backward()  # fills in .grad of each parameter
    with mc.no_grad():
        for p in parameters:
            p -= 0.3 * p.grad
            p.grad = None  # or the next backward would add to it
    if step % 500 == 0:
        accuracy = np.mean(logits.numpy().argmax(axis=1) == labels)
        print(f"step {step:4}  loss {loss.item():.3f}  accuracy {accuracy:.0%}")
