"""The two ways in which a controller learns: by a search, as in the paper, or by PPO in the dream."""

import time
from dataclasses import replace

import numpy as np

from raywm import seeds
from raywm.algorithms.base import Host, Iteration
from raywm.algorithms.es.evolution import Evolution
from raywm.algorithms.ppo import losses
from raywm.algorithms.ppo.actor import Sight
from raywm.algorithms.ppo.learner import PPOLearner, Steps
from raywm.algorithms.world_models.arenas import Arenas
from raywm.algorithms.world_models.dreams import DreamJob, Dreamt
from raywm.algorithms.world_models.settings import DREAM_BLOCK, WorldModelsExperiment
from raywm.errors import RunError
from raywm.models.torch_state import threads
from raywm.policies.choice import Chooser
from raywm.policies.network import Network, NetworkSettings
from raywm.policies.normaliser import Normaliser
from raywm.schedules import Clock
from raywm.seeds import Purpose
from raywm.stored import Tree


class Searched(Evolution):
    """With the members that a trial also reads of `Reinforced`."""

    _settings: WorldModelsExperiment

    @property
    def parameters(self) -> np.ndarray:
        return self.search.mean

    @property
    def generation(self) -> int:
        return self.search.generation

    def improve(self, arenas: Arenas, clock: Clock) -> Iteration:
        done = self.tell(self.ask(arenas.training(clock), self._settings.evolution_block), clock)
        return replace(done, env_steps=0, imagined_steps=done.env_steps) if self._settings.imagines else done


class Reinforced:
    """Dreams are short, and a critic's value stands in for what follows them."""

    def __init__(self, settings: WorldModelsExperiment, host: Host, network: Network) -> None:
        self._settings = settings
        self._host = host
        described = settings.described
        layers = NetworkSettings(hidden=settings.ppo.critic_hidden, activation="elu")
        critic = Network(layers, network.inputs, np.zeros(1, bool))
        rng = seeds.rng(settings.seed, Purpose.INIT)
        self._learner = PPOLearner(settings.ppo, described.actions, network, critic, rng, host.device)
        self._learner.start_from(settings.first_parameters(network))
        self._chooser = Chooser.find(network.observation_space, described.action_space, mask=False)
        self.normaliser = Normaliser.empty(network.inputs) if settings.policy.normalise else None
        self.generation = 0

    @property
    def parameters(self) -> np.ndarray:
        return self._learner.averaged

    def warm_start(self) -> None:
        if saved := self._settings.starting_policy(self._host.store):
            self._learner.start_from(saved.parameters)
            self.normaliser = self.normaliser and (saved.normaliser or self.normaliser)

    def improve(self, arenas: Arenas, clock: Clock) -> Iteration:
        settings = self._settings
        began = time.perf_counter()
        explorer = self._learner.explorer(Sight(self.normaliser, None), self._chooser)
        starts = seeds.episodes(settings.seed, Purpose.TRAIN, settings.ppo.dreams, self.generation)
        blocks = np.split(starts, range(DREAM_BLOCK, len(starts), DREAM_BLOCK))
        played = self._host.pool.map(DreamJob(arenas.dream(clock), explorer, block) for block in blocks)
        dreamt = Dreamt.join(list(played))
        if not dreamt.rewards.size:
            raise RunError("Every dream gave NaN or infinity. Lower dream.temperature, or train M for longer.")
        waited = time.perf_counter() - began

        rng = seeds.rng(settings.seed, Purpose.BATCH, self.generation)
        with threads(settings.resources.threads or 1):
            steps = self._steps_of(dreamt)
            metrics: Tree = self._learner.learn(
                steps, explorer, clock, rng, number=self.generation, is_warm=settings.starts_from_policy
            )
        self.normaliser = self.normaliser and self.normaliser.merge(Normaliser.of(dreamt.starts[0]))
        self.generation += 1
        metrics |= {"seconds_rollouts": waited, "seconds_learning": time.perf_counter() - began - waited}
        returns = (dreamt.rewards * dreamt.reached).sum(0)
        return Iteration(imagined_steps=dreamt.rewards.size, returns=returns, metrics=metrics)

    def _steps_of(self, dreamt: Dreamt) -> Steps:
        """Advantages take an ending by its chance, which varies far less than a drawn one."""
        how = self._settings.ppo
        values = self._learner.values(dreamt.seen)
        advantages = losses.advantages(
            dreamt.rewards, values[:-1], values[1:], dreamt.endings, 1 - dreamt.endings, how.gamma, how.gae_lambda
        )
        parts = (dreamt.seen[:-1], dreamt.actions, dreamt.outputs, advantages, values[:-1])
        return Steps(*(part[dreamt.reached] for part in parts))

    def state(self) -> Tree:
        normaliser = self.normaliser and self.normaliser.arrays()
        return {"learner": self._learner.state(), "normaliser": normaliser, "generation": self.generation}

    def load(self, state: Tree) -> None:
        self._learner.load(state["learner"])
        self.normaliser = state["normaliser"] and Normaliser(**state["normaliser"])
        self.generation = state["generation"]
