"""The built-in simulators, and the choice between them. Each imports its library only when it is opened."""

import importlib.util
from dataclasses import dataclass

from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from raywm import user_code
from raywm.errors import InputError, nearest
from raywm.worlds.base import World
from raywm.worlds.real.doom import DoomWorld
from raywm.worlds.real.guarded import Guarded, GuardedWorld, layers
from raywm.worlds.real.gymnasium import GymWorld
from raywm.worlds.real.mujoco import entry
from raywm.worlds.real.mujoco.rules import RULES, beyond_rules
from raywm.worlds.real.simulator import UNKNOWN_ENV, EnvRequest, Simulator
from raywm.worlds.real.tasks import Tasks
from raywm.worlds.real.vector import OneOfMany, VectorWorld
from raywm.worlds.real.wrapped_batch import OF_ACTIONS, OF_OUTCOMES, WrappedTask

KEY = "env.simulator"
HARMLESS_WRAPPERS = (Guarded, Tasks, TimeLimit, OrderEnforcing, PassiveEnvChecker)
DASHBOARD = 0.875  # CarRacing's dashboard begins this far from the top of its frame.


def _alteration(request: EnvRequest, unsupported_kwargs: list[str]) -> str | None:
    """How the experiment departs from the stock environment that a tuned simulator reproduces."""
    if request.env.wrappers:
        return "it has wrappers"
    if unsupported_kwargs:
        return f"of the kwargs {', '.join(unsupported_kwargs)}"
    if request.renders:
        return "frames are rendered"
    return None


def _wrapping(request: EnvRequest) -> str | None:
    """A batch goes past every wrapper, including those that the user's factory adds."""
    *wrappers, _ = layers(request.plain_env)
    if not all(isinstance(wrapper, HARMLESS_WRAPPERS) for wrapper in wrappers):
        return "it has wrappers"
    return _alteration(request, [])


def _guarded(world: World, request: EnvRequest) -> World:
    """A lasting world minds the generators itself, as it must keep them from step to step."""
    return world if request.lasting else GuardedWorld(world, request.plain_env)


@dataclass(frozen=True)
class Gymnasium:
    width: int = 64
    exact: bool = True

    def obstacle(self, request: EnvRequest) -> str | None:
        return None

    def open(self, request: EnvRequest) -> World:
        return GymWorld(request.instances, request.frames)


class BatchedMujoco:
    width = 4096

    def __init__(self, integrator: str | None = None, trains: bool = False) -> None:
        """`integrator` takes the place of the model's own. With `trains`, a task's training copy takes its place."""
        self._integrator = integrator
        self.trains = trains
        self.exact = integrator is None and not trains

    def obstacle(self, request: EnvRequest) -> str | None:
        if request.env.id in RULES:
            return _alteration(request, beyond_rules(request.env.kwargs))
        task = entry.mujoco_task(request.plain_env)
        if task is None:
            return UNKNOWN_ENV
        if task.overrides_gymnasium:
            return "it has a reset or a step of its own"
        return _wrapping(request)

    def open(self, request: EnvRequest) -> World:
        from raywm.worlds.real.mujoco.locomotion import Locomotion
        from raywm.worlds.real.mujoco.restarting import RestartingWorld, can_restart_rows
        from raywm.worlds.real.mujoco.world import MujocoWorld

        env = request.plain_env
        cache = request.instances.cache
        family = env if isinstance(env, Tasks) else None
        assert request.max_steps
        if self.trains:
            task = cache["training copy"] = cache.get("training copy") or entry.mujoco_task(env).training_copy()
        elif request.env.id not in RULES:
            task = entry.mujoco_task(env)
        elif Locomotion in cache:
            task = cache[Locomotion]
        else:
            task = cache[Locomotion] = Locomotion(env.unwrapped, RULES[request.env.id])
        if request.env.wrappers:
            task = cache[WrappedTask] = cache.get(WrappedTask) or WrappedTask(task, request)
        kind = RestartingWorld if request.lasting and can_restart_rows(task) else MujocoWorld
        world = kind(task, family, request.max_steps, cache, self._integrator)
        return world if request.env.id in RULES else _guarded(world, request)


class WrappedMujoco(Gymnasium):
    """The general path, with one batch below the wrappers. A lasting world has one row, so it would gain nothing."""

    @staticmethod
    def suits(request: EnvRequest) -> bool:
        *wrappers, _ = layers(request.plain_env)
        found = [type(wrapper).__name__ for wrapper in wrappers if not isinstance(wrapper, HARMLESS_WRAPPERS)]
        named = [wrapper.id for wrapper in reversed(request.env.wrappers)]
        if not named or found != named or not set(named) <= {*OF_ACTIONS, *OF_OUTCOMES} or request.frames:
            return False
        if request.env.id in RULES:
            # Gymnasium's reward for a goal is added outside the wrappers, and a batch's inside.
            has_goals = request.tasks and (request.tasks.direction or request.tasks.velocity)
            return not has_goals and not beyond_rules(request.env.kwargs)
        task = entry.mujoco_task(request.plain_env)
        return task is not None and not task.overrides_gymnasium

    def open(self, request: EnvRequest) -> World:
        return super().open(request) if request.lasting else BatchedMujoco().open(request)


@dataclass
class Vector:
    width: int = 1  # It is known once `obstacle` has seen the environment.
    exact: bool = True
    is_sized: bool = False  # Whether the user chose that width.

    def obstacle(self, request: EnvRequest) -> str | None:
        env = request.plain_env.unwrapped
        if not isinstance(env, OneOfMany):
            return UNKNOWN_ENV
        self.width = env.width
        self.is_sized = env.has_one_size or "num_envs" in request.env.kwargs
        if request.tasks:
            return "it has tasks"
        if request.frames:
            return "its observations are frames"
        return _wrapping(request)

    def open(self, request: EnvRequest) -> World:
        env = request.plain_env
        assert isinstance(env.unwrapped, OneOfMany)
        return _guarded(VectorWorld(env.unwrapped, request.max_steps), request)


class EnvPool:
    width = 256
    exact = False

    def obstacle(self, request: EnvRequest) -> str | None:
        if request.env.id != "CarRacing-v3" or request.frames is None:
            return UNKNOWN_ENV
        if not importlib.util.find_spec("envpool"):
            return "the envpool extra is not installed"
        return _alteration(request, list(request.env.kwargs))

    def open(self, request: EnvRequest) -> World:
        from raywm.worlds.real.envpool import EnvPoolWorld

        assert request.frames
        return EnvPoolWorld(request.env.id, request.plain_env.action_space, request.max_steps, request.frames)


class RacingStandIn:
    width = 128
    exact = False

    def obstacle(self, request: EnvRequest) -> str | None:
        if request.env.id != "CarRacing-v3" or request.frames is None:
            return "it stands in only for World Models on CarRacing-v3's own observations"
        if request.frames.crop[1] > DASHBOARD:
            return f"it draws no dashboard (set frames.crop: [0, {DASHBOARD}, 0, 1])"
        return _alteration(request, list(request.env.kwargs))

    def open(self, request: EnvRequest) -> World:
        from raywm.worlds.real.racing.world import RacingWorld

        assert request.frames
        return RacingWorld(request.instances, request.max_steps, request.frames)


class Doom:
    width = 1
    exact = True

    def obstacle(self, request: EnvRequest) -> str | None:
        if not request.env.id.startswith("Vizdoom") or request.frames is None:
            return UNKNOWN_ENV
        if request.env.wrappers or request.env.kwargs:
            return "it has wrappers or kwargs"
        return None

    def open(self, request: EnvRequest) -> World:
        return DoomWorld(request.instances, request.frames)


SIMULATORS: dict[str, type[Simulator]] = {
    "mujoco.batch": BatchedMujoco,
    "vector": Vector,
    "envpool": EnvPool,
    "doom": Doom,
    "numpy": RacingStandIn,
}
ON_REQUEST_ONLY = ("numpy",)


@dataclass(frozen=True)
class ChosenSimulator:
    name: str  # With this as `env.simulator`, the same simulator is chosen again.
    simulator: Simulator
    note: str  # Tells the user which path is used, and why not a faster one.


def choose_simulator(request: EnvRequest) -> ChosenSimulator:
    wanted = request.env.simulator
    if wanted not in ("auto", "gymnasium"):
        simulator = _named(wanted)
        obstacle = simulator.obstacle(request)
        if obstacle:
            raise InputError(f"{wanted} cannot run {request.env.id}, because {obstacle}. Use auto.", KEY)
        return ChosenSimulator(wanted, simulator, f"tuned path ({wanted})")
    passed_over = ""
    for name, kind in SIMULATORS.items():
        if name in ON_REQUEST_ONLY:
            continue
        simulator = kind()
        obstacle = simulator.obstacle(request)
        if obstacle == UNKNOWN_ENV:
            continue
        if wanted == "gymnasium":
            obstacle = "env.simulator is gymnasium"
        if not obstacle:
            return ChosenSimulator(name, simulator, f"tuned path ({name})")
        passed_over = f", not {name} because {obstacle}"
    if wanted == "auto" and _runs_in_lockstep(request) and WrappedMujoco.suits(request):
        return ChosenSimulator("gymnasium", WrappedMujoco(), f"general path (wrappers over a batch){passed_over}")
    if _runs_in_lockstep(request):
        return ChosenSimulator("gymnasium", Gymnasium(), f"general path (lockstep){passed_over}")
    return ChosenSimulator("gymnasium", Gymnasium(width=1), f"general path (one instance a process){passed_over}")


def _named(name: str) -> Simulator:
    if ":" in name:
        return user_code.instantiate(name, Simulator, KEY)
    if name not in SIMULATORS:
        hint = nearest(name, ["auto", "gymnasium", *SIMULATORS])
        raise InputError(f"unknown simulator {name!r}. {hint} For your own, write file.py:Name.", KEY)
    return SIMULATORS[name]()


def allows_several_worlds(request: EnvRequest, simulator: Simulator) -> bool:
    """Whether a process is known to be able to hold several of the simulator's worlds, each with its own instances."""
    if isinstance(simulator, BatchedMujoco):
        return True
    if isinstance(simulator, Gymnasium | Doom):
        return simulator.width > 1
    return _runs_in_lockstep(request)


def _runs_in_lockstep(request: EnvRequest) -> bool:
    """Only Gymnasium's own environments and wrappers are known to allow several instances in a process."""
    if request.env.lockstep != "auto":
        return request.env.lockstep
    module = type(request.plain_env.unwrapped).__module__
    stock_env = module.startswith(("gymnasium.", "raywm.worlds.robots."))
    stock_wrappers = all(":" not in wrapper.id for wrapper in request.env.wrappers)
    return stock_env and stock_wrappers and not request.renders
