"""One script for both devices. Run it again with MINICNN_DEVICE=gpu: the losses agree.

The devices round differently, and training amplifies that. In float32 the two runs part within
about fifty steps, so this one uses float64.
"""

import numpy as np

import minicnn as mc

mc.seed(0)  # the same initial weights on either device
layers = {"encoder_layers": ((32, 3),) * 2, "decoder_layers": ((32, 3),) * 2}
model = mc.models.ConvS2S(20, 20, embed_dim=32, trees=(2, 4), dropout=0.0, **layers)
model.to(dtype=np.float64)
optimizer = mc.nn.Adam(model.parameters(), lr=0.01)
print("on the", model.device)

rng = np.random.default_rng(0)
for step in range(25):  # learn to reverse eight tokens
    src = rng.integers(4, 20, size=(64, 8))
    loss, _ = mc.seq2seq.train_step(model, optimizer, mc.text.Batch(src, src[:, ::-1]))
    if step % 6 == 0:
        print(f"step {step:3}  loss {loss:.4f}")
