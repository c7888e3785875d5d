import copy

import numpy as np
import pytest

import minicnn as mc

from ..support import assert_close
from .libraries import in_pytorch

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.cpu_only
RNG = np.random.default_rng(0)
X, W, SEQUENCES = (torch.tensor(RNG.normal(size=s)).float() for s in [(4, 6), (6, 3), (2, 5, 6)])
IDS, LENGTHS = torch.tensor([[101, 2023, 2003, 102], [101, 102, 0, 0]]), torch.tensor([4, 2])
sine = in_pytorch(lambda _, x: x.float().sin(), lambda _, g, x: g.float() * x.float().cos())
wrong = in_pytorch(lambda _, x: x.sin(), lambda _, g, x: g * x.cos() * 1.00001)
product = in_pytorch(lambda _, x, m: x * m, lambda _, g, x, m: (g * m, None))
first_only = in_pytorch(lambda _, x: (x.sin(), x.cos()), lambda _, g, h, x: g * x.cos())


def real(x, lengths):
    return torch.arange(x.shape[1]) < lengths[:, None]


@pytest.fixture(autouse=True)
def _seed_pytorch():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: sine(x @ W),
        lambda x: x.to(torch.float32).softmax(-1) * torch.ones(6, dtype=torch.float32),
        lambda x: x @ torch.from_numpy(W.numpy()),
        lambda x: x.mul_(2).relu_(),
        lambda x: {"a": x.max(1), "b": [x.mean().detach(), None]},
        lambda x: F.dropout(x) + torch.randn_like(x),
        lambda x: F.embedding(torch.tensor([0, 2, 2]), x, padding_idx=0),
        lambda x: first_only(x)[0],
        lambda x: torch.autograd.grad(x.tanh().sum(), x, create_graph=True),
        lambda x: torch.linalg.cholesky(x @ x.T),
        torch.vmap(torch.sin),
        torch.fft.rfft,
    ],
)
def test_right_functions_pass(f):
    before = X.clone()
    mc.checks.assert_gradients(f, X)
    assert torch.equal(X, before) and not X.requires_grad


@pytest.mark.parametrize(
    ("f", "culprit"),
    [
        (lambda x: x + 1e-20 * wrong(x.tanh()), "Planted"),
        (lambda x: first_only(x), "Planted"),
        (lambda x: product(x, x.exp()), "Planted"),
        (lambda x: sine(x) * x.detach(), None),
        (lambda x: x.detach(), None),
        (lambda x: x.exp().add_(1), None),
    ],
)
def test_wrong_functions_fail(f, culprit):
    report = mc.gradcheck(f, X)
    assert (report.verdict, report.culprit) == ("fail", culprit)


def test_an_input_is_a_constant_if_only_others_require_a_gradient():
    report = mc.gradcheck(product, X.clone().requires_grad_(), X)
    assert report and "input 1 does not require a gradient" in str(report)
    assert "for input 1" in str(mc.gradcheck(product, X, X))


def test_a_module_in_training_mode_is_checked_and_left_as_it_was():
    model = nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.ReLU(True), nn.Dropout())
    pending = model(X).sum()
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        assert mc.gradcheck(model, X) and mc.gradcheck(lambda: model(X).square().sum())
        assert not torch.is_grad_enabled()
    with torch.inference_mode():
        assert mc.gradcheck(model, X + 1)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state()) and torch.get_default_dtype() == torch.float32
    assert model.training and all(p.grad is None for p in model.parameters())
    pending.backward()
    assert model[0].weight.grad.dtype == torch.float32


def test_a_deep_network_with_many_kinks_and_100_000_parameters_passes():
    model = nn.Sequential(*(f for _ in range(10) for f in (nn.Linear(100, 100), nn.ReLU())))
    mc.checks.assert_gradients(model, torch.randn(64, 100))


def test_parameters_as_inputs_move_where_the_model_reads_them():
    layer = nn.Linear(6, 3)
    assert mc.gradcheck(lambda *_: sine(layer(X)), *layer.parameters())


def test_a_parameter_whose_path_is_cut_is_named():
    layer = nn.Linear(6, 3)
    report = mc.gradcheck(lambda x: F.linear(x, layer.weight, layer.bias.data), X)
    assert report.verdict == "fail" and "parameter layer.bias" in str(report)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_wholly_masked_row_is_inconclusive(axis):
    mask = torch.zeros(4, 6).index_fill(1 - axis, torch.tensor(1), torch.finfo().min)
    assert "masked row" in mc.gradcheck(lambda x: (x + mask).softmax(axis).T @ x, X).summary
    assert mc.gradcheck(lambda x: (wrong(x) + mask).softmax(axis), X).culprit == "Planted"


def test_pictures_of_derivatives():
    assert_close(mc.checks.jacobian(lambda v: X @ v, X[0]), X.numpy())
    assert mc.checks.step_size_sweep(sine, X)["richardson"].min() < 1e-12


def test_masks():
    layer = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)
    future = nn.Transformer.generate_square_subsequent_mask(5)
    assert mc.check_causal(lambda x: layer(x, future), SEQUENCES)
    assert mc.check_causal(layer, SEQUENCES).verdict == "fail"
    layer.eval()
    report = mc.check_padding(lambda x, n: layer(x, None, ~real(x, n)), SEQUENCES, LENGTHS)
    assert report and "amount" in report.summary
    assert mc.check_padding(lambda x, n: layer(x), SEQUENCES, LENGTHS).verdict == "fail"


def test_a_model_in_training_mode_that_masks_by_id_or_not_at_all():
    table, dropout = nn.Embedding(2024, 2), nn.Dropout()
    assert mc.check_padding(lambda i, n: (table(i) * (i > 0)[..., None]).sum(1), IDS, LENGTHS)
    assert mc.check_padding(lambda i, n: dropout(table(i)).sum(1), IDS, LENGTHS).verdict == "fail"
    assert dropout.training


def pretrained(name):
    transformers = pytest.importorskip("transformers")
    try:
        return transformers.AutoModel.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


@pytest.mark.network
def test_distilgpt2_is_causal():
    assert mc.check_causal(pretrained("distilbert/distilgpt2"), IDS[:1, :3])


@pytest.mark.network
def test_minilm_is_not_causal_and_needs_its_mask():
    bert = pretrained("sentence-transformers/all-MiniLM-L6-v2")
    assert mc.check_causal(bert, IDS).verdict == "fail"
    assert mc.check_padding(lambda ids, n: bert(ids, attention_mask=real(ids, n)), IDS, LENGTHS)
    assert mc.check_padding(lambda ids, n: bert(ids), IDS, LENGTHS).verdict == "fail"
