"""The options of the loop that SAC, TD3 and MPPVE share."""

import numpy as np
import pytest
import torch

from raywm import stored
from raywm.errors import RunError
from raywm.models.standardiser import Standardiser
from tests.control import build, single_threaded, step, tiny  # noqa: F401


def packed(algorithm):
    return stored.pack("checkpoint", algorithm.state())


@pytest.mark.parametrize(("name", "critic_updates"), [("sac", 1), ("td3", 1), ("mppve", 2)])
def test_a_round_of_updates_follows_every_few_steps(name, critic_updates):
    algorithm = build(name, steps=4, update_every=3)
    # Steps 47 to 92 come after the warm-up, and 15 of them are multiples of 3.
    assert algorithm.learner.critic.state()["adam"]["0"]["step"] == 15 * critic_updates


def test_sacs_actor_keeps_its_turns_when_rounds_are_rare():
    algorithm = build("sac", steps=4, update_every=2, policy_delay=2)
    assert algorithm.learner.state()["adams"][0]["0"]["step"] == 12


@pytest.mark.parametrize("name", ["sac", "td3", "mppve"])
def test_a_cooled_actor_moves_less(name):
    def distance(**changes):
        algorithm = build(name, steps=2, **changes)
        before = algorithm.actor_parameters()
        step(algorithm)
        return np.linalg.norm(algorithm.actor_parameters() - before)

    assert distance(actor_lr={"env_steps": [[0, 3e-4], [10, 6e-6]]}) / distance() == pytest.approx(0.02, rel=0.3)


@pytest.mark.parametrize("name", ["sac", "td3", "mppve"])
def test_a_survival_bonus_leaves_the_replay_and_stays_in_the_logged_return(name):
    def after_the_warm_up(**changes):
        algorithm = build(name, steps=2, **changes)
        real = algorithm.real
        rewards = real.single.split(real.transitions.filled).rewards
        return rewards, [episode.rewards.sum() for episode in algorithm.finished]

    plain_rewards, plain_returns = after_the_warm_up()
    rewards, returns = after_the_warm_up(survival_bonus=0.75)
    assert rewards == pytest.approx(plain_rewards - 0.75, abs=1e-5)
    assert returns and returns == plain_returns


def test_a_survival_bonus_leaves_each_step_of_a_plan():
    def rewards(**changes):
        algorithm = build("mppve", steps=2, **changes)
        return algorithm.layout.split(algorithm.real.windows.filled).rewards

    plain = rewards()
    past_the_end = plain == 0
    assert rewards(survival_bonus=0.75) == pytest.approx(np.where(past_the_end, 0, plain - 0.75), abs=1e-5)


def test_a_standardiser_has_its_worked_values_and_only_centres_a_constant():
    standardise = Standardiser(2, "cpu")
    standardise.fit(np.array([[1.0, 7], [5, 7]]))
    assert standardise(torch.tensor([[7.0, 8]])).tolist() == [[2, 1]]


@pytest.mark.parametrize("name", ["sac", "mppve"])
def test_the_saved_policy_of_a_standardising_learner_takes_raw_observations(name):
    algorithm = build(name, "Pendulum-v1", steps=3, normalise=True, precision="fp32")
    observation = np.array([0.6, -0.8, 5], np.float32)
    assert not torch.equal(algorithm.learner.standardise(torch.tensor(observation)), torch.tensor(observation))
    actions, _ = algorithm.learner.sample(torch.tensor(observation[None]), torch.zeros(1, 1))
    assert algorithm.policy().act(observation) == pytest.approx(2 * actions[0].numpy(), abs=1e-4)


@pytest.mark.parametrize(("name", "own"), [("sac", {}), ("sac", {"return_steps": 3}), ("mppve", {})])
def test_all_the_options_resume_bit_for_bit(name, own):
    options = {"normalise": True, "update_every": 2, "replay_size": 80, **own}
    options["actor_lr"] = {"env_steps": [[50, 1e-3], [120, 1e-5]]}
    options["train_steps"] = {"env_steps": [[0, 4], [100, 11]]}
    restored = build(name, **options)
    restored.load(stored.unpack("checkpoint", packed(build(name, steps=4, **options)), ""))
    step(restored)
    assert packed(restored) == packed(build(name, steps=5, **options))


def test_an_iteration_with_no_round_of_updates_is_harmless():
    algorithm = build("sac", steps=2, update_every=1000)
    assert "critic_loss" not in step(algorithm)


def test_sacs_target_sums_several_rewards_and_values_only_the_first_action():
    algorithm = build("sac", "Pendulum-v1", steps=2, return_steps=3, gamma=0.5, alpha=0, tune_alpha=False)
    seen = []
    algorithm.learner.critic.learn = lambda batch, update_target: seen.append(batch) or torch.zeros(())
    algorithm.update(1, np.random.default_rng(0))
    batch = seen[0]
    steps = algorithm.layout.split(algorithm.real.transitions.filled)
    for row, observation in enumerate(batch.observations.numpy()):
        (time,) = np.flatnonzero((steps.observations == observation).all(1))
        assert batch.actions[row].tolist() == steps.actions[time].tolist()
        assert batch.rewards[row] == pytest.approx(steps.rewards[time : time + 3, 0] @ [1, 0.5, 0.25], rel=1e-5)
        assert batch.next_observations[row].tolist() == steps.next_observations[time + 2].tolist()
        assert batch.discounts[row] == 0.125


def test_targets_longer_than_any_episode_name_their_setting():
    with pytest.raises(RunError, match=r"no 100 finite steps in a row.*lower return_steps"):
        build("sac", "Pendulum-v1", steps=3, return_steps=100)


@pytest.mark.parametrize("name", ["sac", "td3", "mppve"])
def test_training_episodes_are_cut_short_with_no_ending_and_validation_is_not(name):
    algorithm = build(name, "Pendulum-v1", steps=3, train_steps=7)
    real = algorithm.real
    assert [len(episode.rewards) for episode in algorithm.finished] == [7, 7, 7]
    assert not real.single.split(real.transitions.filled).terminated.any()
    algorithm.evaluate()
    assert algorithm.validation_length > 7
