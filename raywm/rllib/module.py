"""The actor as an RLModule."""

from typing import Any

import gymnasium as gym
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule

from raywm.algorithms.off_policy.algorithm import OffPolicy
from raywm.algorithms.sac.settings import SoftExperiment
from raywm.models.actors import tanh_gaussian
from raywm.models.layout import count_parameters, unpack
from raywm.models.mlp import ACTIVATIONS
from raywm.spaces import Actions


def module_spec(core: OffPolicy) -> RLModuleSpec:
    settings = core.settings
    head = {"stochastic": isinstance(settings, SoftExperiment), "noise": getattr(settings, "action_noise", 0.0)}
    return RLModuleSpec(module_class=ActorModule, model_config=settings.policy.dump() | head)


class ActorModule(TorchRLModule):
    """Raw observations in, legal actions out, under `Columns.ACTIONS`."""

    def setup(self) -> None:
        config = self.model_config
        outputs = Actions(self.action_space).size * (2 if config["stochastic"] else 1)
        self.widths = (gym.spaces.flatdim(self.observation_space), *config["hidden"], outputs)
        self.flat = torch.nn.Parameter(torch.zeros(count_parameters(*self.widths)), requires_grad=False)
        for name in ("low", "high"):
            self.register_buffer(name, torch.tensor(getattr(self.action_space, name)), persistent=False)

    def _outputs(self, batch: dict[str, Any]) -> torch.Tensor:
        x = torch.as_tensor(batch[Columns.OBS]).to(self.flat).reshape(-1, self.widths[0])
        *hidden, (last_weights, last_bias) = unpack(self.widths, self.flat)
        for weights, bias in hidden:
            x = ACTIVATIONS[self.model_config["activation"]](torch.addmm(bias, x, weights))
        return torch.addmm(last_bias, x, last_weights)

    def _legal(self, inside: torch.Tensor) -> dict[str, torch.Tensor]:
        share = (inside.reshape(-1, *self.low.shape).to(self.low) + 1) / 2
        return {Columns.ACTIONS: torch.lerp(self.low, self.high, share).clamp(self.low, self.high)}

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, torch.Tensor]:
        return self._legal(self._outputs(batch)[:, : self.low.numel()].tanh())

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, torch.Tensor]:
        outputs = self._outputs(batch)
        noise = torch.randn_like(outputs[:, : self.low.numel()])
        if self.model_config["stochastic"]:
            return self._legal(tanh_gaussian(outputs, noise)[0])
        return self._legal(outputs.tanh() + self.model_config["noise"] * noise)
