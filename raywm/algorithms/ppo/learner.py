"""The actor, the critic, and their updates from an iteration's steps."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raywm.algorithms.ppo import losses
from raywm.algorithms.ppo.actor import Explorer, Sight
from raywm.algorithms.ppo.distribution import Distribution
from raywm.algorithms.ppo.networks import Trainable
from raywm.algorithms.ppo.settings import PPOUpdates
from raywm.errors import RunError
from raywm.models.torch_state import load_optimiser, optimiser_state
from raywm.policies.choice import Chooser
from raywm.policies.network import Network
from raywm.policies.normaliser import Normaliser
from raywm.schedules import Clock, rate_at
from raywm.spaces import Actions
from raywm.stored import Tree

RATE_STEP = 1.5  # By which the actor's rate follows the KL divergence.
RATE_FACTORS = (0.01, 30)  # How far that may take it from its setting.
BOUND = 1.1  # Means beyond this are penalised, since a clipped action gives them no gradient of its own.
BOUND_WEIGHT = 0.005
MOST_WEIGHT = 2.0  # Of a step that an older policy played.
MOST_GRADIENT = 1.0  # The length of the actor's. One rare disaster must not undo the policy.
CATCH_UP = 5  # Iterations in which only the critic learns, under `policy.init`.
MEASURES = ("actor_loss", "critic_loss", "entropy", "kl")


class Steps(NamedTuple):
    """What an `Explorer` did, each [B, ...]."""

    observations: np.ndarray  # Whole, and standardised as they were for it.
    actions: np.ndarray
    outputs: np.ndarray
    advantages: np.ndarray
    values: np.ndarray
    allowed: np.ndarray | None = None


class Batch(NamedTuple):
    """Steps as the losses read them."""

    seen: Tensor  # By the actor.
    observations: Tensor
    taken: Tensor
    log_probabilities: Tensor  # Under the policy from before these updates.
    advantages: Tensor
    returns: Tensor  # Standardised.
    allowed: Tensor | None


class PPOLearner:
    def __init__(
        self,
        settings: PPOUpdates,
        actions: Actions,
        network: Network,
        critic_network: Network,
        rng: np.random.Generator,
        device: str,
    ) -> None:
        self._settings = settings
        self._device = device
        self._distribution = Distribution(actions, device)
        self.network = network
        self._critic_inputs = critic_network.inputs
        self._squashed = self._tensor(network.squashed)
        self.actor = Trainable(self.network, self.network.initial(rng), device)
        self.critic = Trainable(critic_network, critic_network.initial(rng), device)
        self.log_std = torch.full((self.network.outputs,), math.log(settings.std), device=device, requires_grad=True)
        groups = [{"params": [*self.actor.parameters, self.log_std]}, {"params": self.critic.parameters}]
        self._adam = torch.optim.Adam(groups, eps=1e-5, fused=True)
        self._returns = Normaliser.empty(1)
        self._rate_factor = 1.0
        self.averaged = self.actor.numpy()  # Each update leaves some noise in the actor, which cancels out here.

    def start_from(self, parameters: np.ndarray) -> None:
        self.actor.assign(parameters)
        self.averaged = self.actor.numpy()

    def learn(
        self,
        played: Steps,
        played_by: Explorer,
        clock: Clock,
        rng: np.random.Generator,
        *,
        number: int,
        is_stale: bool = False,
        is_warm: bool = False,
    ) -> dict[str, float]:
        """Algorithm 1 of the paper, after its collection.

        `number` counts the calls before this one. `is_stale` if an older actor played, and `is_warm` if the first
        was a saved policy.
        """
        settings = self._settings
        steps = self._prepare(played, played_by, is_stale)
        count = len(steps.taken)
        actor_group, critic_group = self._adam.param_groups
        critic_group["lr"] = rate_at(settings.critic_lr, clock)
        waits = is_warm and number < CATCH_UP
        for _ in range(settings.epochs):
            actor_group["lr"] = 0.0 if waits else self._rate_factor * rate_at(settings.actor_lr, clock)
            batches = torch.as_tensor(rng.permutation(count), device=self._device)
            measured = [
                self._update(Batch(*(None if part is None else part.index_select(0, rows) for part in steps)))  # type: ignore[arg-type]
                for rows in batches.tensor_split(max(1, count // settings.batch_size))
            ]
            means = dict(zip(MEASURES, torch.stack(measured).mean(0).tolist(), strict=True))
            if not waits:
                self._follow(means["kl"])
        # Early on the actor moves far, and a long mean would lag behind it.
        kept = min(settings.average, number / (number + 10))
        self.averaged = kept * self.averaged + (1 - kept) * self.actor.numpy()
        if not all(map(math.isfinite, means.values())):
            raise RunError("PPO's loss is not finite. Lower the learning rates, or rescale the observations.")
        return means | {"actor_lr": actor_group["lr"]}

    def _update(self, batch: Batch) -> Tensor:
        """A step down the loss of equation 9. Gives the `MEASURES`."""
        settings = self._settings
        outputs = self._outputs(batch.seen)
        log_probabilities, entropy = self._distribution.measure(outputs, self.log_std, batch.taken, batch.allowed)
        log_ratios = log_probabilities - batch.log_probabilities
        actor_loss = -losses.clipped_objective(log_ratios.exp(), batch.advantages, settings.clip).mean()
        critic_loss = torch.nn.functional.mse_loss(self.critic(batch.observations), batch.returns)
        beyond = torch.nn.functional.softshrink(outputs * self._squashed, BOUND).square().sum() / len(outputs)
        loss = actor_loss + critic_loss - settings.entropy * entropy + BOUND_WEIGHT * beyond
        self._adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._adam.param_groups[0]["params"], MOST_GRADIENT)
        self._adam.step()
        with torch.no_grad():
            return torch.stack([actor_loss, critic_loss, entropy, losses.divergence(log_ratios).mean()])

    def rehearse(self, rows: int) -> None:
        """The work of an update, on blank inputs. It is for timing, and spoils the learner."""
        seen = torch.zeros(rows, self.network.inputs)
        observations = torch.zeros(rows, self._critic_inputs)
        self._adam.zero_grad()
        (self._outputs(seen).sum() + self.critic(observations).sum()).backward()
        self._adam.step()

    def _outputs(self, seen: Tensor) -> Tensor:
        outputs = self.actor(seen)
        if self.network.settings.squash == "tanh":
            return torch.where(self._squashed, outputs.tanh(), outputs)
        return outputs

    def _follow(self, kl: float) -> None:
        target = self._settings.target_kl
        if target and kl > 2 * target:
            self._rate_factor = max(self._rate_factor / RATE_STEP, RATE_FACTORS[0])
        elif target and kl < target / 2:
            self._rate_factor = min(self._rate_factor * RATE_STEP, RATE_FACTORS[1])

    @torch.no_grad()
    def _prepare(self, steps: Steps, played_by: Explorer, is_stale: bool) -> Batch:
        advantages = steps.advantages
        returns = (advantages + steps.values)[:, None]
        self._returns = self._returns.merge(Normaliser.of(returns))
        taken = self._tensor(self._distribution.taken(steps.actions))
        allowed = None if steps.allowed is None else self._tensor(steps.allowed)
        outputs = self._tensor(steps.outputs)
        log_probabilities, _ = self._distribution.measure(outputs, self._tensor(played_by.log_std), taken, allowed)
        seen = self._tensor(played_by.sight.select(steps.observations))
        weighted = self._tensor((advantages - advantages.mean()) / (advantages.std() + 1e-30))
        if is_stale:
            # Clipping around the older policy that played would halve each step, so that one only gives weights.
            played = log_probabilities
            log_probabilities, _ = self._distribution.measure(self._outputs(seen), self.log_std, taken, allowed)
            weighted *= (log_probabilities - played).exp().clamp(max=MOST_WEIGHT)
        targets = self._tensor(self._returns(returns))
        return Batch(seen, self._tensor(steps.observations), taken, log_probabilities, weighted, targets, allowed)

    @torch.no_grad()
    def values(self, x: np.ndarray) -> np.ndarray:  # [..., O] -> [...], in the units of the rewards
        if not x.size:
            return np.zeros(x.shape[:-1])
        standardised = self.critic(self._tensor(x.reshape(-1, x.shape[-1]))).cpu().numpy().reshape(x.shape[:-1])
        return standardised / self._returns.scale + self._returns.mean

    def explorer(self, sight: Sight, chooser: Chooser | None) -> Explorer:
        return Explorer(self.network, self.actor.numpy(), self.log_std.detach().cpu().numpy().copy(), sight, chooser)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.bool if array.dtype == bool else torch.float32, device=self._device)

    def state(self) -> Tree:
        return {
            "actor": self.actor.numpy(),
            "averaged": self.averaged,
            "critic": self.critic.numpy(),
            "log_std": self.log_std.detach().cpu().numpy().copy(),
            "adam": optimiser_state(self._adam),
            "returns": self._returns.arrays(),
            "rate_factor": self._rate_factor,
        }

    def load(self, state: Tree) -> None:
        self.actor.assign(state["actor"])
        self.averaged = state["averaged"]
        self.critic.assign(state["critic"])
        self.log_std.detach().copy_(self._tensor(state["log_std"]))
        load_optimiser(self._adam, state["adam"])
        self._returns = Normaliser(**state["returns"])
        self._rate_factor = state["rate_factor"]
