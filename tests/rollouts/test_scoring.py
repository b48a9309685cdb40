import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st

from raywm.models.inference import Held
from raywm.policies.adaptation import AdaptSettings
from raywm.policies.choice import Chooser
from raywm.policies.network import Network, NetworkSettings
from raywm.policies.normaliser import Normaliser
from raywm.policies.team import Team
from raywm.rollouts.cutting import Cost
from raywm.rollouts.exploration import Exploration
from raywm.rollouts.pool import LocalPool
from raywm.rollouts.scoring import Arena, ScoreJob, any_width, count_blocks, cut, join, score
from raywm.search.population import Dense
from raywm.worlds.clipped import Clipped
from raywm.worlds.real.description import describe
from raywm.worlds.real.mujoco.entry import shipped_robots
from raywm.worlds.real.mujoco.rules import RULES
from raywm.worlds.settings import EnvSettings
from raywm.worlds.shortened import Shortened

SEEDS = np.arange(12).reshape(4, 3)


def arena_for(name, kind="linear", **env):
    described = describe(EnvSettings(id=name, **env))
    network = Network(NetworkSettings(kind=kind, hidden=(19,)), described.inputs, described.actions.squashed)
    chooser = Chooser.find(described.observation_space, described.action_space, sample=name == "CartPole-v1")
    normaliser = Normaliser.of(np.random.default_rng(0).standard_normal((9, network.inputs)))
    return Arena(described.world, network, normaliser, gather_statistics=True, chooser=chooser)


def members_for(arena):
    return Dense(np.random.default_rng(0).standard_normal((len(SEEDS), arena.network.size)))


def play(name, block=None, record=False, **env):
    arena = replace(arena_for(name, **env), record=record)
    return score(LocalPool(), arena, members_for(arena), SEEDS[:3, :2], block)


def parts_of(arena, edges):
    shared = Held((arena, members_for(arena), SEEDS))
    jobs = [ScoreJob(shared, *span) for span in itertools.pairwise([0, *sorted(edges), SEEDS.size])]
    return list(LocalPool().map(jobs))


def bits(part):
    arrays = [part.returns, part.lengths, *part.tally.total().arrays().values()]
    arrays += [array for episode in part.episodes for array in episode[:3]]
    return [array.tobytes() for array in arrays], part.steps, part.infos


@functools.cache
def uncut(name):
    arena = {
        "lstm": lambda: arena_for("Hopper-v5", "lstm", max_steps=15),
        "drawn actions": lambda: arena_for("CartPole-v1", "mlp", max_steps=15),
        "one at a time": lambda: arena_for("CartPole-v1", "rnn", max_steps=15, lockstep=False),
        "recorded noise": lambda: replace(
            arena_for("InvertedPendulum-v5", "mlp", max_steps=8), record=True, exploration=Exploration("noise", 0.3)
        ),
        "wrapped": lambda: replace(hopper := arena_for("Hopper-v5"), world=Clipped(Shortened(hopper.world, 9), (0, 1))),
        "adaptation": lambda: replace(
            arena_for("InvertedPendulum-v5", max_steps=5),
            adaptation=AdaptSettings(method="gradient", queries=4, steps=2),
        ),
    }[name]()
    assert any_width(arena)
    return arena, bits(*parts_of(arena, []))


@pytest.mark.parametrize("name", ["lstm", "drawn actions", "one at a time", "recorded noise", "wrapped", "adaptation"])
@settings(max_examples=8, deadline=None, derandomize=True)
@given(edges=st.sets(st.integers(1, SEEDS.size - 1), min_size=1), shuffler=st.randoms())
def test_any_cut_gives_the_same_bits_whichever_parts_are_joined_first(name, edges, shuffler):
    arena, whole = uncut(name)
    parts = parts_of(arena, edges)
    shuffler.shuffle(parts)
    early = shuffler.randint(1, len(parts))
    assert bits(join([*parts[early:], join(parts[:early])])) == whole


def test_a_convolutional_network_gives_the_same_bits_at_any_width():
    space = Box(0, 1, (16, 16, 3))
    network = Network(NetworkSettings(kind="cnn"), 768, np.ones(3, bool), space)
    rng = np.random.default_rng(0)
    members, images = rng.standard_normal((5, network.size), np.float32) / 4, rng.random((5, 768))
    alone = [Team(network, None, members[[row]], 1).act(images[[row]]) for row in range(5)]
    assert np.array_equal(np.concatenate(alone), Team(network, None, members, 1).act(images))


@pytest.mark.parametrize("name", [*RULES, *shipped_robots()])
def test_each_built_in_body_moves_alike_alone_and_in_a_batch(name):
    arena = arena_for(name, "mlp", max_steps=12)
    assert any_width(arena)
    assert bits(join(parts_of(arena, range(1, SEEDS.size)))) == bits(*parts_of(arena, []))


def test_statistics_are_those_of_all_that_the_members_saw():
    played = play("Humanoid-v5", record=True, kwargs={"terminate_when_unhealthy": False}, max_steps=60)
    seen = np.concatenate([episode.observations[:-1] for episode in played.episodes])
    assert (played.statistics.count == len(seen)).all()
    assert np.allclose(played.statistics.mean, seen.mean(0))
    assert np.allclose(played.statistics.squares / len(seen), seen.var(0))


@pytest.mark.parametrize(("rank", "env"), [(1, {}), (None, {"lockstep": True})])
def test_blocks_are_fixed_where_a_width_may_change_bits(rank, env):
    arena = arena_for("Pendulum-v1", **env)
    slow = Cost(0.01, 2.0)
    assert cut(arena, (32, 1), 16, slow, None, rank) == cut(arena, (32, 1), 1, None, None, rank)
    assert count_blocks(arena, 32, 1, None, rank) == 2
    assert len(cut(arena, (32, 1), 16, slow, 4, rank)) == count_blocks(arena, 32, 1, 4, rank) == 8


def test_the_pool_measures_a_step_and_then_widens_cheap_jobs(monkeypatch):
    arena = arena_for("InvertedPendulum-v5")
    pool = LocalPool()
    seeds = np.arange(64).reshape(4, 16)
    score(pool, arena, members_for(arena), seeds)
    ((kind, cost),) = pool.costs.items()
    assert 0 < cost.step_seconds < cost.episode_seconds
    counts, submit_all = [], pool.submit_all
    monkeypatch.setattr(pool, "submit_all", lambda jobs, *more: counts.append(len(jobs)) or submit_all(jobs, *more))
    for cost in (Cost(1e-5, 1e-2), Cost(1e-2, 10)):
        pool.costs[kind] = cost
        score(pool, arena, members_for(arena), seeds)
    assert counts == [1, 64]


@pytest.mark.parametrize(
    "other", [{"block": 1}, {"simulator": "gymnasium"}, {"simulator": "gymnasium", "lockstep": False}]
)
def test_every_path_and_block_size_plays_the_same_episodes(other):
    tuned, plain = play("InvertedPendulum-v5", block=6), play("InvertedPendulum-v5", **other)
    assert len(set(tuned.lengths.flat)) > 1
    assert np.array_equal(tuned.returns, plain.returns)
    assert tuned.steps == plain.steps == tuned.lengths.sum() == tuned.statistics.count[0]
    assert np.allclose(tuned.statistics.mean, plain.statistics.mean)


def test_a_time_limit_is_not_terminal_and_keeps_the_true_last_observation():
    cut, whole = (play("Swimmer-v5", record=True, max_steps=limit).episodes[0] for limit in (5, 9))
    assert not cut.terminated
    assert np.array_equal(cut.observations, whole.observations[:6])
    assert play("InvertedPendulum-v5", record=True).episodes[0].terminated


def test_a_recorded_generation_also_gives_statistics():
    played = play("InvertedPendulum-v5", record=True)
    assert len(played.episodes) == 6
    assert played.statistics.count[0] == played.steps


def test_exploration_clips_squashed_outputs_and_leaves_logits():
    network = Network(NetworkSettings(kind="linear", bias=False), 1, np.array([False, False, False, True]))
    team = Team(network, None, np.float32([[2, 9, 3, 9]]), 1)
    agent = Exploration("noise", 0.1).wrap(team, np.array([0]), 4)
    outputs = np.concatenate([agent.act(np.ones((1, 1), np.float32)) for _ in range(20)])
    assert np.allclose(outputs[:, :3].mean(0), [2, 9, 3], atol=0.1)
    assert outputs[:, 3].max() == 1
