"""Recorded episodes, from raywm's form to RLlib's and back. RLlib's actions are in the environment's units."""

import gymnasium as gym
import numpy as np
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from raywm.data.episode import Episode
from raywm.worlds.real.description import EnvDescription


def to_rllib(episode: Episode, described: EnvDescription) -> SingleAgentEpisode:
    space = described.observation_space
    shape = space.shape if isinstance(space, gym.spaces.Box) else (described.inputs,)
    actions = described.actions.box(episode.actions)
    return SingleAgentEpisode(
        observations=list(episode.observations.reshape(-1, *shape)),
        actions=list(actions.reshape(-1, *described.action_space.shape or ())),
        rewards=episode.rewards.tolist(),
        terminated=episode.terminated,
        truncated=not episode.terminated,
        len_lookback_buffer=0,
    )


def from_rllib(episode: SingleAgentEpisode, described: EnvDescription) -> Episode:
    observations = np.asarray(episode.get_observations(), np.float32).reshape(len(episode) + 1, described.inputs)
    scale = described.actions
    actions = np.asarray(episode.get_actions()).reshape(len(episode), scale.size)
    inside = (actions - scale.middle) / scale.half_range.clip(1e-30)
    return Episode(observations, inside.astype(np.float32), np.asarray(episode.get_rewards()), episode.is_terminated)
