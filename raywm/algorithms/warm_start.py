"""`policy.init`: starting any algorithm from a saved policy."""

from abc import abstractmethod
from pathlib import Path

from raywm import spaces
from raywm.algorithms.registry import RegisteredExperiment
from raywm.data.store import Store, find_files
from raywm.errors import InputError
from raywm.policies.network import Network
from raywm.policies.policy import Policy, read_policy
from raywm.settings import Settings
from raywm.stored import Tree
from raywm.worlds.real.description import EnvDescription

KEY = "policy.init"
COPY = "init.safetensors"  # In the trial's store.


class InitSettings(Settings):
    init: str | None = None
    """A policy file or run folder to start from. Network settings that are not given are taken from it."""


class WarmStartable(RegisteredExperiment):
    policy: InitSettings

    @property
    def starts_from_policy(self) -> bool:
        return bool(self.policy.init)

    @abstractmethod
    def policy_network(self, described: EnvDescription) -> Network:
        """The network that a saved policy must fit."""

    @classmethod
    @abstractmethod
    def defaults_for(cls, saved: Policy, given: Tree) -> Tree:
        """The settings that follow from the policy, and noise and steps that are small enough to leave it whole."""

    @classmethod
    def with_defaults_from_inputs(cls, given: Tree) -> Tree:
        policy = given.get("policy")
        if not isinstance(policy, dict) or not isinstance(policy.get("init"), str):
            return given
        if not _policy_file(policy["init"]).is_file():
            return given
        defaults = cls.defaults_for(_read(policy["init"]), given)
        groups = [name for name, group in defaults.items() if isinstance(group, dict)]
        merged = {name: defaults[name] | given[name] for name in groups if isinstance(given.get(name), dict)}
        return defaults | given | merged

    def check_inputs(self, described: EnvDescription) -> None:
        super().check_inputs(described)
        if not self.policy.init:
            return
        saved = _read(self.policy.init)
        _check_network(saved.network, self.policy_network(described))
        normalise = bool(saved.normaliser)
        if getattr(self.policy, "normalise", normalise) != normalise:
            raise InputError(_other_value("normalise", str(normalise).lower()), KEY)
        # Actions are scaled to their bounds, so a stronger motor is no obstacle.
        if spaces.difference(saved.action_space, described.action_space) not in (None, "bounds"):
            raise InputError(f"acts in {saved.action_space}, and this environment in {described.action_space}.", KEY)

    def take_inputs(self, store: Store) -> None:
        if self.policy.init:
            store.put(COPY, _read(self.policy.init).to_bytes())

    def starting_policy(self, store: Store) -> Policy | None:
        return Policy.from_bytes(store.get(COPY)) if self.policy.init else None


def network_settings(saved: Policy, given: Tree) -> Tree:
    """The `policy` settings of an algorithm that takes every kind of network."""
    settings = saved.network.settings
    if settings.own and "kind" not in given["policy"]:
        raise InputError(
            f"holds the network {settings.kind}, and raywm imports no code that a policy file names. "
            "Name it yourself in policy.kind.",
            KEY,
        )
    return settings.model_dump(mode="json", exclude={"kwargs"}) | {"normalise": bool(saved.normaliser)}


def _policy_file(path: str) -> Path:
    """The file itself, or the best policy of a trial or a run; before any validation, the last."""
    return (find_files(path, "best.safetensors") or find_files(path, "last.safetensors") or [Path(path)])[0]


def _read(path: str) -> Policy:
    try:
        return read_policy(_policy_file(path))
    except InputError as error:
        raise InputError(error.message, KEY) from None


def _check_network(saved: Network, needed: Network) -> None:
    # A user's network may have been renamed or moved.
    same_kind = saved.settings.kind == needed.settings.kind or (saved.settings.own and needed.settings.own)
    if not same_kind or saved.shapes != needed.shapes or saved.inputs != needed.inputs:
        raise InputError(
            f"holds a {saved.settings.kind} network with parameters {saved.shapes}, but this experiment needs a "
            f"{needed.settings.kind} with {needed.shapes}. Use the same environment and policy settings.",
            KEY,
        )
    matters = {"activation": saved.settings.kind in ("mlp", "cnn"), "squash": saved.squashed.any()}
    for name in filter(matters.get, matters):
        value = getattr(saved.settings, name)
        if getattr(needed.settings, name) != value:
            raise InputError(_other_value(name, value), KEY)


def _other_value(name: str, value: str) -> str:
    return f"was trained with {name}: {value}, and would act differently without it. Remove policy.{name}."
