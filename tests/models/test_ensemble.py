import numpy as np
import pytest
import torch

from benchmarks.mppve_speed import PlainEnsemble, flatten
from raywm.errors import RunError
from raywm.models import dynamics
from raywm.models.ensemble import Ensemble, Examples, ensemble_loss
from tests.control import single_threaded  # noqa: F401
from tests.models.test_mlp import normal


def ensemble(widths, rate=1e-3, decay=1e-4):
    return Ensemble(widths, 3, rate, decay, np.random.default_rng(0), "cpu", "fp32")


def test_an_ensemble_update_equals_the_plain_one():
    tuned = ensemble((3, 8, 8, 8, 8, 4), decay=0.1)
    plain, x, y = PlainEnsemble(tuned, 1e-3, 0.1), normal(3, 32, 3), normal(3, 32, 2)
    for _ in range(5):
        tuned.update(x, y, torch.zeros(3, 32))
        plain.update(x, y)
    np.testing.assert_allclose(tuned.networks.numpy(), flatten(plain.networks), atol=1e-5)
    torch.testing.assert_close(tuned.bounds, plain.bounds.detach())


@pytest.mark.parametrize(("beta", "ratio"), [(0, 1 / 4), (0.5, 1 / 2), (1, 1)])
def test_beta_gives_a_noisy_step_back_its_pull_on_the_mean(beta, ratio):
    outputs = torch.tensor([[[1, 0], [1, np.log(4)]]], requires_grad=True)
    ensemble_loss(outputs, torch.tensor([[30.0], [-30.0]]), torch.zeros(1, 2, 1), torch.zeros(1, 2), beta).backward()
    quiet, noisy = outputs.grad[0, :, 0].tolist()
    assert noisy / quiet == pytest.approx(ratio)


def examples(noise):
    x = np.random.default_rng(0).uniform(-1, 1, (1000, 3)).astype(np.float32) * [100, 1, 0]
    y = np.stack([10 * x[:, 1], 1e-3 * x[:, 0]], 1) + noise * normal(1000, 2).numpy()
    return Examples(x, y, x[:, 1] > 0.5, np.arange(1000) % 5 == 0)


def test_a_fit_learns_means_spreads_and_endings_within_its_cap():
    data = examples(np.array([1, 0]))
    tree, metrics = ensemble((3, 32, 32, 5), 1e-2).fit(data, 2, 250, 64, 100, np.random.default_rng(0))
    assert metrics["model_batches"] == 250
    assert metrics["termination_error"] < 0.15
    x = torch.tensor([[50, 0.8, 0]]).repeat(2000, 1)
    next_observations, rewards, ended, usable = dynamics.load(tree).step(
        x[:, :1], x[:, 1:], normal(2000, 2), torch.arange(2000) % 2
    )
    assert next_observations.mean() == pytest.approx(58, abs=0.5)
    assert next_observations.std() == pytest.approx(1, abs=0.3)
    assert rewards.mean() == pytest.approx(0.05, abs=0.01)
    assert ended.all() and usable.all()


def test_a_fit_draws_steps_by_their_weights():
    is_new = np.arange(1000) >= 500
    targets = np.float32([is_new, is_new]).T
    data = Examples(examples(0).inputs, targets, np.zeros(1000), np.arange(1000) >= 990, weights=1 + 8.0 * is_new)
    tree, _ = ensemble((3, 4), 1e-2).fit(data, 3, 300, 64, 100, np.random.default_rng(0))
    _, rewards, _ = dynamics.load(tree).expect(torch.zeros(1, 1), torch.zeros(1, 2))
    assert rewards.item() == pytest.approx(0.9, abs=0.05)


def test_an_output_that_is_pure_noise_does_not_hide_progress_on_the_others():
    _, metrics = ensemble((3, 16, 4), 3e-3).fit(examples(np.array([0, 100])), 2, 400, 32, 1, np.random.default_rng(0))
    assert metrics["model_batches"] == 400
    assert metrics["model_holdout_mse"] < 0.1


def test_a_fit_stops_when_it_gains_nothing_and_fails_when_it_diverges():
    _, metrics = ensemble((3, 8, 4), 1e-9).fit(examples(1), 2, 10_000, 8, 5, np.random.default_rng(0))
    assert metrics["model_batches"] == 6 * 100
    with pytest.raises(RunError, match=r"dynamics\.lr"):
        ensemble((3, 8, 4), 1e30).fit(examples(1), 2, 100, 200, 5, np.random.default_rng(0))
