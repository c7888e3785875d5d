"""The same models in PyTorch, written for speed."""

import math

import torch
import torch.nn.functional as F

S = math.sqrt(0.5)


def parameters(weights, device="cpu"):
    return {name: torch.tensor(w, device=device, requires_grad=True) for name, w in weights.items()}


def conv_by_windows(x, w, b, left):
    """One matrix product. x is (batch, time, C)."""
    padded = F.pad(x, (0, 0, left, len(w) - 1 - left))
    windows = torch.cat([padded[:, j : j + x.shape[1]] for j in range(len(w))], 2)
    return F.linear(windows, w.flatten(0, 1).T, b)


def conv_by_onednn(x, w, b, left):
    """x is (batch, time, C), which is channels-last to a 2-d convolution."""
    image = F.pad(x, (0, 0, left, len(w) - 1 - left)).transpose(1, 2)[:, :, None]
    return F.conv2d(image, w.permute(2, 1, 0)[:, :, None], b)[:, :, 0].transpose(1, 2)


CONVOLUTIONS = {"matrix products": conv_by_windows, "conv2d": conv_by_onednn}


def attention(d, e, z, v, mask):
    scores = ((d + e) * S @ z.mT).masked_fill(~mask[:, None], -math.inf)
    return scores.softmax(-1) @ v * mask.sum(1).sqrt()[:, None, None]


def convs2s_loss(p, src, prev, tgt, dropout, smoothing, convolve):
    """The loss per token of a ConvS2S of one width whose decoder layers all attend."""

    def linear(name, x):
        weight = torch._weight_norm(p[f"{name}.weight_v"], p[f"{name}.weight_g"], 0)
        return F.linear(x, weight, p[f"{name}.bias"])

    def gated(name, x, causal):
        w = torch._weight_norm(p[f"{name}.weight_v"], p[f"{name}.weight_g"], 2)
        left = len(w) - 1 if causal else (len(w) - 1) // 2
        return F.glu(convolve(F.dropout(x, dropout), w, p[f"{name}.bias"], left))

    def embed(side, ids):
        positions = p[f"{side}.embed_positions.weight"][2 : 2 + ids.shape[1]]
        return F.dropout(F.embedding(ids, p[f"{side}.embed_tokens.weight"]) + positions, dropout)

    def layers(side):
        return [i for i in range(99) if f"{side}.convolutions.{i}.bias" in p]

    mask, e = src != 1, embed("encoder", src)
    x = linear("encoder.fc1", e)
    for i in layers("encoder"):
        x = (gated(f"encoder.convolutions.{i}", x * mask[..., None], False) + x) * S
    z = linear("encoder.fc2", x)
    v, g = (z + e) * S, embed("decoder", prev)
    x = linear("decoder.fc1", g)
    for i in layers("decoder"):
        h, name = gated(f"decoder.convolutions.{i}", x, True), f"decoder.attention.{i}"
        c = attention(linear(f"{name}.in_projection", h), g, z, v, mask)
        x = ((linear(f"{name}.out_projection", c) + h) * S + x) * S
    logits = linear("decoder.fc3", F.dropout(linear("decoder.fc2", x), dropout))
    spread = smoothing * logits.shape[-1] / (logits.shape[-1] - 1)  # PyTorch spreads over all V
    return F.cross_entropy(
        logits.flatten(0, 1), tgt.flatten(), ignore_index=1, label_smoothing=spread
    )


def tree_by_gathering(x, w_in, w_out, bias, K, D):
    """Visited nodes only: a gather and a dot product for each level, then one embedding bag."""
    roots = (2**D - 1) * torch.arange(K, device=x.device)
    node, rows, logits = torch.zeros((len(x), K), dtype=torch.long, device=x.device), [], []
    for _ in range(D):
        rows.append(roots + node)
        logits.append((F.embedding(rows[-1], w_in) * x[:, None]).sum(-1) + bias[rows[-1]])
        node = 2 * node + 1 + (logits[-1] > 0)
    active = F.gelu(torch.cat(logits, 1))
    return F.embedding_bag(torch.cat(rows, 1), w_out, per_sample_weights=active, mode="sum")


def tree_in_pieces(x, *rest):
    """The same in pieces that fit the cache."""
    return torch.cat([tree_by_gathering(piece, *rest) for piece in x.split(2048 // rest[-2] + 1)])


def tree_with_dense_top(x, w_in, w_out, bias, K, D):
    """The first five levels by one matrix product."""
    N, top = 2**D - 1, min(D, 5)
    roots = N * torch.arange(K, device=x.device)
    upper = F.linear(x, w_in.view(K, N, -1)[:, : 2**top - 1].flatten(0, 1)).view(len(x), K, -1)
    node, rows, logits = torch.zeros((len(x), K), dtype=torch.long, device=x.device), [], []
    for level in range(D):
        rows.append(roots + node)
        if level < top:
            dots = upper.gather(2, node[..., None])[..., 0]
        else:
            dots = torch.bmm(F.embedding(rows[-1], w_in), x[..., None])[..., 0]
        logits.append(dots + bias[rows[-1]])
        node = 2 * node + 1 + (logits[-1] > 0)
    rows, active = torch.cat(rows, 1), F.gelu(torch.cat(logits, 1))
    if top == D:
        return x.new_zeros(len(x), K * N).scatter(1, rows, active) @ w_out
    return F.embedding_bag(rows, w_out, per_sample_weights=active, mode="sum")


def dense(x, w_in, w_out, bias, *_):
    return F.gelu(F.linear(x, w_in, bias)) @ w_out


def tree_forms(tokens, K, D, backward=False):
    """The forms worth timing for a forest. Gathering thousands of rows a token never wins."""
    if D == 1:
        return [dense]
    gathering = [tree_by_gathering] + [tree_in_pieces] * (tokens > 2048 and not backward)
    return [tree_with_dense_top] + gathering * (K * tokens < 100_000)
