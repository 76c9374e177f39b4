"""KLLoss against NumPy, the Rust loss, finite differences and pytorch-metric-learning."""

import itertools
import math

import numpy as np
import pytest

from siamlda import _native

torch = pytest.importorskip("torch")

from siamlda.torch import KLLoss  # noqa: E402

SETTINGS = [{}, {"power": 0.0}, {"power": 1.0, "shrinkage": 0.0}, {"power": -3.0, "shrinkage": 1.0}, {"cap": 9.0}]


def batch(sizes=(6, 1, 4, 9), dim=3):
    """Shuffled rows of unequal classes, whose labels are neither consecutive nor all positive."""
    rng = np.random.default_rng(0)
    classes = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = 2 * rng.normal(size=(len(sizes), dim))[classes] + rng.normal(size=(len(classes), dim))
    return torch.tensor(rows), torch.tensor(7 * classes - 5)


def loss_and_gradient(loss, rows, labels):
    rows = rows.clone().requires_grad_()
    value = loss(rows, labels)
    return value.detach(), torch.autograd.grad(value, rows)[0]


def oracle(rows, labels, power=-1.0, shrinkage=None, cap=None):
    """The loss pair by pair with an explicit inverse, and its gradient in closed form."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    (q, d), p = rows.shape, len(sizes)
    alpha = np.clip(d / (q - p), 0.01, 0.5) if shrinkage is None else shrinkage
    means = np.array([rows[classes == c].mean(axis=0) for c in range(p)])
    residuals, centred = rows - means[classes], rows - rows.mean(axis=0)
    scatter = residuals.T @ residuals / q
    ridge = alpha * np.trace(scatter) / d + 1e-6 * np.mean(centred**2)
    inverse = np.linalg.inv((1 - alpha) * scatter + ridge * np.eye(d))
    limit = np.inf if cap is None else cap + 2 * d * p / (q - p)
    pairs = {
        (a, b): min((means[b] - means[a]) @ inverse @ (means[b] - means[a]) / 2 + 1e-4, limit)
        for a, b in itertools.combinations(range(p), 2)
    }
    values = np.array(list(pairs.values()))
    loss = -np.mean(np.log(values)) if power == 0 else -np.log(np.mean(values**power)) / power

    slopes = np.zeros((p, p))
    for (a, b), value in pairs.items():
        slopes[a, b] = slopes[b, a] = 0 if value == limit else -(value ** (power - 1)) / np.sum(values**power)
    directions = (means - rows.mean(axis=0)) @ inverse
    by_means = (np.diag(slopes.sum(axis=1)) - slopes) @ directions
    by_covariance = -directions.T @ by_means / 2
    by_ridge = np.trace(by_covariance) / d
    spread = residuals @ ((1 - alpha) * by_covariance + alpha * by_ridge * np.eye(d)) + 1e-6 * by_ridge * centred
    return loss, by_means[classes] / sizes[classes, None] + 2 * spread / q


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize(("sizes", "dim"), [((6, 1, 4, 9), 3), ((150, 90), 1), ((2, 2, 3), 8)])
def test_value_and_gradient_match_numpy(settings, sizes, dim):
    rows, labels = batch(sizes, dim)
    value, gradient = loss_and_gradient(KLLoss(**settings), rows, labels)
    expected_value, expected_gradient = oracle(rows.numpy(), labels.numpy(), **settings)
    np.testing.assert_allclose(value, expected_value, rtol=0, atol=1e-9)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=0, atol=1e-9)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize(("sizes", "dim"), [((6, 1, 4, 9), 3), ((150, 90), 1), ((2, 2, 3), 8), ((5,) * 40, 64)])
def test_value_and_gradient_match_the_rust_loss(settings, sizes, dim):
    rows, labels = batch(sizes, dim)
    value, gradient = loss_and_gradient(KLLoss(**settings), rows, labels)
    expected_value, expected_gradient = _native.kl_loss(rows.numpy(), (labels + 5).tolist(), **settings)
    np.testing.assert_allclose(value, expected_value, rtol=0, atol=1e-9)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=0, atol=1e-9)


def test_a_case_worked_by_hand():
    # The means are 4 apart, the variance is 1 within the classes and 5 overall.
    value = KLLoss()(torch.tensor([[-1.0], [1.0], [3.0], [5.0]], dtype=torch.float64), torch.tensor([0, 0, 1, 1]))
    assert value.item() == pytest.approx(-math.log(8 / (1 + 5e-6) + 1e-4), abs=1e-12)


@pytest.mark.parametrize("settings", SETTINGS)
def test_gradcheck(settings):
    rows, labels = batch()
    assert torch.autograd.gradcheck(lambda rows: KLLoss(**settings)(rows, labels), rows.requires_grad_())


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_and_origin_do_not_matter(scale):
    rows, labels = batch()
    torch.testing.assert_close(KLLoss()((rows + 100) * scale, labels), KLLoss()(rows, labels))


def test_identical_rows_have_a_zero_gradient():
    value, gradient = loss_and_gradient(KLLoss(), torch.full((20, 3), 0.1, dtype=torch.float64), batch()[1])
    assert value.item() == pytest.approx(-math.log(1e-4), abs=1e-12)
    assert not gradient.any()


def test_the_cap_of_these_tests_holds_back_some_pairs_but_not_all():
    value, gradient = loss_and_gradient(KLLoss(**SETTINGS[-1]), *batch())
    assert value > KLLoss()(*batch()) and gradient.any()


def test_a_fully_capped_batch_has_a_zero_gradient():
    rows, labels = batch()
    value, gradient = loss_and_gradient(KLLoss(cap=2.0), rows + 100 * labels[:, None], labels)
    assert value.item() == pytest.approx(-math.log(2 + 2 * 3 * 4 / 16), abs=1e-12)
    assert not gradient.any()


@pytest.mark.parametrize(
    ("rows", "labels", "reason"),
    [
        ([[0.0], [1.0]], [3, 3], "at least two classes"),
        ([[0.0], [1.0]], [0, 1], "one of each"),
        ([[0.0], [1.0], [math.nan]], [0, 1, 1], "not finite"),
        ([[0.0], [1.0], [math.inf]], [0, 1, 1], "not finite"),
        ([0.0, 1.0, 2.0], [0, 1, 1], "must be a matrix"),
        ([[0.0], [1.0], [2.0]], [0, 1], r"shape \(3,\)"),
        ([[0.0], [1.0], [2.0]], None, "labels are needed"),
    ],
)
def test_unusable_batches_are_errors(rows, labels, reason):
    with pytest.raises(ValueError, match=reason):
        KLLoss()(torch.tensor(rows), labels)


@pytest.mark.parametrize(("name", "value"), [("power", math.nan), ("shrinkage", 1.5), ("cap", 0.0), ("cap", math.nan)])
def test_unusable_settings_are_errors(name, value):
    with pytest.raises(ValueError, match=name):
        KLLoss(**{name: value})


@pytest.mark.parametrize("working_dtype", [torch.float64, torch.float32])
def test_autocast_does_not_reach_the_arithmetic(working_dtype, monkeypatch):
    monkeypatch.setattr("siamlda.torch.loss._working_dtype", lambda _: working_dtype)
    rows, labels = batch()
    rows = rows.bfloat16().requires_grad_()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        value = KLLoss()(rows, labels)
    value.backward()
    expected_value, expected_gradient = oracle(rows.detach().double().numpy(), labels.numpy())
    assert value.dtype == torch.float32
    assert value.item() == pytest.approx(expected_value, abs=1e-5)
    np.testing.assert_allclose(rows.grad.double(), expected_gradient, rtol=1e-2, atol=1e-6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_labels_may_stay_on_the_cpu():
    rows, labels = batch()
    with torch.autocast("cuda"):
        on_device = loss_and_gradient(KLLoss(), rows.cuda(), labels)
    torch.testing.assert_close(on_device, loss_and_gradient(KLLoss(), rows, labels), check_device=False)


def test_reference_rows_join_the_batch():
    rows, labels = batch()
    whole = KLLoss()(rows, labels)
    assert KLLoss()(rows[:5], labels[:5], None, rows[5:], labels[5:]) == whole
    assert KLLoss()(rows, labels, ref_emb=rows, ref_labels=labels) == whole
    with pytest.raises(ValueError, match="ref_labels are needed"):
        KLLoss()(rows[:5], labels[:5], ref_emb=rows[5:])
    with pytest.raises(ValueError, match="ref_emb has 2 columns"):
        KLLoss()(rows, labels, ref_emb=rows[:, :2], ref_labels=labels)


def test_it_trains_in_a_pytorch_metric_learning_loop():
    pytest.importorskip("pytorch_metric_learning")
    from pytorch_metric_learning import losses, miners, samplers

    torch.manual_seed(0)
    np.random.seed(0)
    # Three rings, which no linear map separates.
    labels = torch.arange(600) % 3
    angles = 2 * math.pi * torch.rand(600)
    points = torch.stack([angles.cos(), angles.sin()], dim=1) * (1 + labels + 0.1 * torch.randn(600))[:, None]
    sampler = samplers.MPerClassSampler(labels[:450], m=10, batch_size=30, length_before_new_iter=30 * 150)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(points, labels), 30, sampler=sampler)
    net = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    loss, miner = losses.MultipleLosses([KLLoss()]), miners.MultiSimilarityMiner()

    before = KLLoss()(net(points[450:]), labels[450:])
    for inputs, targets in loader:
        embeddings = net(inputs)
        optimizer.zero_grad()
        loss(embeddings, targets, miner(embeddings, targets)).backward()
        optimizer.step()
    assert before > 0 and KLLoss()(net(points[450:]), labels[450:]) < -3
