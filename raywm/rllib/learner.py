"""RLlib's Learner, in front of the algorithm's own updates."""

from collections.abc import Callable
from typing import Any, NoReturn

from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from raywm.errors import InputError
from raywm.stored import Tree

_DATA = ("episodes", "training_data", "timesteps")


class CoreLearner(TorchLearner):
    """`train()` makes its updates directly, since they are too small and too many to go through `update`."""

    learn: Callable[[list[SingleAgentEpisode]], Tree] | None = None  # Its Algorithm sets this.

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """The algorithm has its own."""

    def compute_loss_for_module(self, **kwargs: Any) -> NoReturn:
        """RLlib requires the method, but only the `update` that is replaced here calls it."""
        raise InputError("the critic and the actor are updated in turn, so there is no one loss. Call update().")

    def update(self, **given: Any) -> Tree:
        """Train the algorithm's critic and actor on these episodes."""
        for name, value in given.items():
            if value and name not in _DATA:
                raise InputError("is not honoured by this Learner. Call update(episodes=...).", name)
        data = given.get("training_data")
        episodes = given.get("episodes") if data is None else data.episodes
        if not episodes:
            raise InputError("is required, since a batch does not say which steps follow each other.", "episodes")
        if self.learn is None:
            raise InputError("this Learner has no Algorithm, which holds the critic. Use algo.learner_group.")
        return {DEFAULT_MODULE_ID: self.learn(episodes)}
