"""A policy that stands alone, and its file."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import Env, Space

from raywm import secrets, spaces, stored
from raywm.errors import InputError
from raywm.policies.adaptation import AdaptSettings, adapt, query_seed
from raywm.policies.choice import ChoiceRule, Chooser
from raywm.policies.frames import FrameSettings
from raywm.policies.kinds.fixed import Fixed
from raywm.policies.network import Network, NetworkSettings
from raywm.policies.normaliser import Normaliser
from raywm.policies.perception import Perception
from raywm.policies.team import Team
from raywm.stored import Tree
from raywm.upgrade import policies as upgrade
from raywm.user_code import Code, resolve

ENDLESS = 50_000  # The steps after which an episode with no time limit is taken never to end.


def never_ended() -> InputError:
    return InputError(f"an episode ran {ENDLESS:,} steps without ending. Set a limit.", "env.max_steps")


def names_code(name: str) -> bool:
    """Whether an environment's or a wrapper's id names a file or a module to import."""
    return ":" in name.removeprefix("retro:")


def _has_time_limit(env: Env) -> bool:
    """A MujocoTask keeps its limit in `max_steps`."""
    return bool((env.spec and env.spec.max_episode_steps) or getattr(env.unwrapped, "max_steps", None))


@dataclass(eq=False, repr=False)
class Policy:
    """Everything between a raw observation and a legal action."""

    observation_space: Space
    action_space: Space
    network: Network
    parameters: np.ndarray
    normaliser: Normaliser | None = None
    trained_on: Tree = field(default_factory=dict)  # The experiment's algorithm, env and tasks. Never acted on here.
    vision: Tree | None = None  # For World Models: frames, features, sample, and model (V and M).
    adaptation: AdaptSettings | None = None
    survival_bonus: float = 0.0  # Taken off each step of an adaptation's queries, as it was in training.
    choice: ChoiceRule = field(default_factory=ChoiceRule)

    def __post_init__(self) -> None:
        self._actions = spaces.Actions(self.action_space)
        self.frames = FrameSettings(**self.vision["frames"]) if self.vision else None
        self.chooser = Chooser(self.choice, self.observation_space, self.action_space) if self.choice else None
        self._team: Team | None = None
        self.last_info: dict[str, Any] = {}  # Of the latest step that `play` took.

    def __repr__(self) -> str:
        return f"Policy({self.network.settings.kind}, {self.parameters.size:,} parameters, {self.action_space})"

    @property
    def needs_render(self) -> bool:
        """True if `act` takes `env.render()` in place of the observation."""
        return self.frames is not None and self.frames.source == "render"

    @cached_property
    def world_model(self) -> Any:
        from raywm.models.inference import load_model

        return load_model(self.vision["model"]) if self.vision else None

    def reset(self, seed: int = 0) -> None:
        """Start an episode. The seed fixes all that the policy draws: sampled actions, and World Models' z."""
        seeds = np.array([seed])
        self._team = Team(self.network, self.normaliser, self.parameters[None], 1)
        self._draws = self.chooser.noise(seeds) if self.chooser else None
        self._inside: np.ndarray | None = None
        self._steps = 0
        if self.vision:
            from raywm.models.inference import local_call

            call = local_call(self.world_model)
            sizes = self.world_model.sizes
            features = tuple(self.vision["features"])
            self.perception = Perception(call, sizes.latent, sizes.hidden, features, self.vision["sample"], seeds)

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """The action for one real step. A policy that obeys an action mask in `info` needs that too."""
        if self.choice.info_mask and info is None:
            raise InputError(f"this policy obeys info[{self.choice.info_mask!r}]. Call act(observation, info).")
        if self._team is None:
            self.reset()
        assert self._team is not None
        if self.frames is None:
            flat = spaces.flatten(self.observation_space, observation)[None]
            self._inside = self._team.act(flat)
            if self.chooser:
                draws = self._draws.next() if self._draws else None
                self._inside = self.chooser.choose(self._inside, draws, self.chooser.allowed(flat, [info or {}]))
        elif self._steps % self.frames.action_repeat == 0:
            features = self.perception.see(self.frames.prepare(observation)[None], self.last_effect)
            self._inside = self._team.act(features)
        self._steps += 1
        assert self._inside is not None
        return self._actions.legal(self._inside[0])

    @property
    def last_effect(self) -> np.ndarray | None:
        """The latest action as M reads it."""
        return None if self._inside is None else self._actions.effect(self._inside)

    def play(self, env: Env, seed: int, task: Any = None, watch: Any = None) -> tuple[float, int]:
        """The return and length of an episode, by the loop that a user would write.

        Published scores come from here, so they also check the batched loop that training uses.
        `watch(observation)` is called after each decision, and ends the episode by returning True.
        """
        observation, self.last_info = env.reset(seed=seed, options=None if task is None else {"task": task})
        self.reset(seed)
        total = 0.0
        steps = 0
        while True:
            action = self.act(env.render() if self.needs_render else observation, self.last_info)
            if watch and watch(observation):
                return total, steps
            observation, reward, terminated, truncated, self.last_info = env.step(action)
            total += np.asarray(reward, np.float64).item()
            steps += 1
            if terminated or truncated:
                return total, steps
            if steps == ENDLESS and not _has_time_limit(env):
                raise never_ended()

    def adapt(self, env: Env, task: Any = None, seed: int = 0) -> Self:
        """Adapt to the task that `env` poses, or to `task`, passed as a reset option. Changes and returns self."""
        if self.adaptation is None:
            raise InputError("this policy has no adaptation settings; only es-maml trains one that adapts.")

        def query(candidates: np.ndarray, step: int) -> np.ndarray:
            start = query_seed(seed, step)
            played = [replace(self, parameters=each).play(env, start, task) for each in candidates[0]]
            return np.array([[total - self.survival_bonus * steps for total, steps in played]])

        self.parameters = adapt(self.adaptation, self.parameters[None], np.array([seed]), query)[0]
        self._team = None
        return self

    @property
    def shareable_origin(self) -> Tree:
        """`trained_on` as a file holds it.

        A file never chooses code, so it has no use for the arguments of the user's own environment and wrappers.
        """
        origin = secrets.masked(self.trained_on)
        env = origin.get("env") or {}
        for part in (env, *env.get("wrappers", ())):
            if part.get("kwargs") and names_code(part["id"]):
                part["kwargs"] = dict.fromkeys(part["kwargs"], secrets.MASK)
        return origin

    def to_bytes(self) -> bytes:
        settings = self.network.settings
        tree = {
            "observation_space": spaces.to_tree(self.observation_space),
            "action_space": spaces.to_tree(self.action_space),
            "network": secrets.masked(settings.dump()) | {"choice": asdict(self.choice)},
            "inputs": self.network.inputs,
            "parameters": self.parameters,
            "normaliser": self.normaliser and self.normaliser.arrays(),
            "trained_on": self.shareable_origin,
            "vision": self.vision,
            "adaptation": self.adaptation and self.adaptation.dump(),
            "survival_bonus": self.survival_bonus,
        }
        if settings.own:
            tree |= {"shapes": self.network.shapes, **vars(self.network.fixed)}
        return stored.pack("policy", tree)

    @classmethod
    def from_bytes(cls, data: bytes, source: object = "the policy") -> Self:
        """A user's network is left without its code, so it cannot act until `load_policy` has given it that."""
        tree = stored.unpack("policy", data, source)
        try:
            upgrade.policy(tree)
            observation_space = spaces.from_tree(tree["observation_space"])
            action_space = spaces.from_tree(tree["action_space"])
            choice = ChoiceRule(**tree["network"].pop("choice"))
            settings = NetworkSettings(**tree["network"])
            squashed = spaces.Actions(action_space).squashed
            network = Network(settings, tree["inputs"], squashed, None if tree["vision"] else observation_space)
            if settings.own:
                network.leave_unbuilt(tree["shapes"], Fixed(tree["constants"], tree["attributes"], tree["probe"]))
            if tree["parameters"].shape != (network.size,):
                raise ValueError(f"its network has {network.size} parameters, not {tree['parameters'].shape}")
            return cls(
                observation_space,
                action_space,
                network,
                tree["parameters"],
                tree["normaliser"] and Normaliser(**tree["normaliser"]),
                tree["trained_on"],
                tree["vision"],
                tree["adaptation"] and AdaptSettings(**tree["adaptation"]),
                tree["survival_bonus"],
                choice,
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{source} is damaged: {error!r}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a policy file, which `load_policy` reads."""
        stored.write_atomic(Path(path).expanduser(), self.to_bytes())


def read_policy(path: str | os.PathLike[str]) -> Policy:
    """All that the file holds. That is enough to start a search from it, or to copy it."""
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the policy file {path}: {error.strerror}.") from None
    return Policy.from_bytes(data, path)


def load_policy(
    path: str | os.PathLike[str], network: Callable[..., Any] | None = None, kwargs: Mapping[str, Any] | None = None
) -> Policy:
    """Read a policy file. It needs no Ray, and runs no code that the file names.

    For a policy with a network of your own, `network` is its class or factory, or a torch module that is built.
    `kwargs` gives those of its arguments that the file leaves out, as it does all that may be credentials.
    """
    return with_network(read_policy(path), path, network, kwargs)


def with_network(
    policy: Policy, path: object, network: Callable[..., Any] | None = None, kwargs: Mapping[str, Any] | None = None
) -> Policy:
    """Ready a policy that was read from `path` to act, as `load_policy` does."""
    kind = policy.network.settings.kind
    if not policy.network.settings.own:
        if network is not None:
            raise InputError(f"{path} holds a built-in {kind} network. Leave out `network`.")
    elif network is None:
        raise InputError(
            f"{path} needs the network {kind}, and raywm imports no code that a policy file names. "
            "Give the run folder, or add --env EXPERIMENT.yaml. In Python: load_policy(path, network=YourClass)."
        )
    elif not callable(network):
        raise InputError(f"`network` is the class itself, which you import, not {network!r}.")
    else:
        _build_network(policy.network, network, policy.network.settings.kwargs | dict(kwargs or {}))
    return policy


def _build_network(network: Network, source: Callable[..., Any], kwargs: Tree) -> None:
    """An argument that the file leaves out may take its default, if the probe shows that the network is the same."""
    left_out = [name for name, value in kwargs.items() if secrets.is_masked(value)]
    advice = (
        f"The policy file leaves out {', '.join(left_out)}, as it does whatever may be a credential. "
        "Give the run folder, or load_policy(path, network=..., kwargs={name: value})."
    )
    if left_out and network.fixed.probe is None:
        raise InputError(advice)
    try:
        network.build_from(source, {name: value for name, value in kwargs.items() if name not in left_out})
    except InputError as error:
        if left_out:
            raise InputError(f"{error.message}\n{advice}", error.key) from None
        raise


def with_network_of(policy: Policy, experiment: Tree, code: Code) -> Policy:
    """Ready a policy that was read to act. A user's network is the one that the experiment names."""
    if policy.network.settings.own:
        named = experiment.get("policy") or {}
        if ":" not in named.get("kind", ""):
            raise InputError(f"the policy needs the network {policy.network.settings.kind}; the experiment names none.")
        code.activate()
        policy.network.build_from(resolve(named["kind"], "policy.kind"), named.get("kwargs", {}))
    return policy
