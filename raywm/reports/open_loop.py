"""How good a learned model is: its error on episodes that it was not fitted to, given only their actions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from raywm import seeds, spaces, user_code
from raywm.algorithms.world_models import reuse
from raywm.algorithms.world_models.dataset import Dataset
from raywm.algorithms.world_models.stages import Cursor
from raywm.data.episode import Episode
from raywm.data.logs import Log
from raywm.data.shards import Shard
from raywm.data.store import Store
from raywm.errors import InputError
from raywm.policies.inputs import leaves
from raywm.reports import figures
from raywm.reports.dream import columns_of_time
from raywm.rollouts.pool import one_thread
from raywm.runs.evaluation import Subject
from raywm.runs.learned.frames import FrameModel
from raywm.runs.learned.loading import Model
from raywm.runs.learned.vectors import VectorModel
from raywm.runs.run import TrialFolder

HORIZON = 30  # Decisions.
STARTS = 48
EPISODES = 4
MOST_DECISIONS = 250  # Of each episode.
SHOWN_STEPS = 100
SHOWN_NUMBERS = 6


class Errors(NamedTuple):
    """For 1, 2, ... decisions ahead."""

    model: np.ndarray
    unchanged: np.ndarray  # That of predicting that nothing changes.


def played_episodes(subject: Subject) -> list[Episode]:
    """As the model reads them, a decision at a time. Their rewards are left out."""
    policy = subject.policy
    repeat = policy.frames.action_repeat if policy.frames else 1
    seen: list[np.ndarray] = []
    actions: list[Any] = []

    def watch(observation: Any) -> bool:
        if policy.frames is None:
            seen.append(spaces.flatten(policy.observation_space, observation))
        elif len(actions) % repeat == 0:
            seen.append(policy.frames.prepare(env.render() if policy.needs_render else observation))
        actions.append(policy.last_effect)
        return len(seen) == MOST_DECISIONS

    episodes = []
    with subject.open_env() as env, user_code.inside(), one_thread():
        for start in seeds.episodes(0, seeds.Purpose.TEST, EPISODES).tolist():
            policy.play(env, start, subject.prepare(env, start)[1], watch)
            episodes.append(
                Episode(np.array(seen), np.concatenate(actions[::repeat])[:-1], np.zeros(len(seen) - 1), False)
            )
            seen.clear()
            actions.clear()
    return episodes


def held_out_episodes(trial: TrialFolder, model: Model) -> list[Episode]:
    """Of a trial that had only logs."""
    store = Store(trial.path / "data")
    if isinstance(model, VectorModel):
        episodes = Log.of(store).split()[1].cut(MOST_DECISIONS).episodes()
        return [episode for episode, _ in zip(episodes, range(STARTS), strict=False)]
    cursor = Cursor()
    for name in store.names(f"{reuse.GIVEN_EPISODES}*"):
        cursor.add_shard(name, len(Shard(store.folder / name, name).lengths))
    whole = Dataset(store, cursor.shards).window(EPISODES * MOST_DECISIONS, held_out=True)
    return [each._replace(actions=each.actions[:MOST_DECISIONS]) for each in whole]


def imagine(model: Model, episode: Episode, starts: np.ndarray, steps: int) -> np.ndarray:  # -> [steps, starts, ...]
    """What the model expects after each of the real actions from each start on."""
    actions = episode.actions[starts + np.arange(steps)[:, None]].astype(np.float32)
    expected = []
    if isinstance(model, VectorModel):
        observations = episode.observations[starts]
        for taken in actions:
            observations = model.expect(observations, taken)[0]
            expected.append(observations)
        return np.array(expected)
    z, h, c = _remembered(model, episode, starts)
    for taken in actions:
        z, h, c = model.call("expect", z, taken, h, c)
        expected.append(model.decode(z))
    return np.array(expected)


def _remembered(model: FrameModel, episode: Episode, starts: np.ndarray) -> list[np.ndarray]:
    """z, h and c at these steps, after M has seen all before them."""
    latents, _ = model.call("encode", episode.observations[: starts.max() + 1])
    states = [np.zeros((2, 1, model.sizes.hidden), np.float32)]
    for z, action in zip(latents[:-1], episode.actions.astype(np.float32), strict=False):
        states.append(np.array(model.call("expect", z[None], action[None], *states[-1])[1:]))
    return [latents[starts], *np.concatenate(states, 1)[:, starts]]


def open_loop_errors(model: Model, episodes: list[Episode]) -> Errors:
    """Mean squared errors: of pixels in [0, 1], or of observations that are standardised over these episodes."""
    lengths = np.array([len(episode.actions) for episode in episodes])
    horizon = min(HORIZON, int(np.ceil(lengths.max() / 2)))
    if horizon < 1:
        raise InputError("its episodes end at their first step.")
    usable = [episode for episode, length in zip(episodes, lengths, strict=True) if length >= horizon]
    scale = _scale_of(model, episodes)
    errors = []
    for episode in usable:
        starts = np.unique(np.linspace(0, len(episode.actions) - horizon, -(-STARTS // len(usable))).astype(int))
        real = episode.observations[starts + np.arange(1, horizon + 1)[:, None]].astype(np.float32)
        guesses = imagine(model, episode, starts, horizon), episode.observations[starts]
        errors.append(
            [np.square((guess - real) * scale).reshape(horizon, len(starts), -1).mean(2) for guess in guesses]
        )
    return Errors(*np.concatenate(errors, 2).mean(2))


def _scale_of(model: Model, episodes: list[Episode]) -> Any:
    if isinstance(model, FrameModel):
        return np.float32(1 / 255)
    deviation = np.concatenate([episode.observations for episode in episodes]).std(0, np.float64)
    return np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)


def error_chart(model: Model, episodes: list[Episode]) -> Figure:
    """Call it within `figures.style`."""
    errors = open_loop_errors(model, episodes)
    ahead = np.arange(1, len(errors.model) + 1)
    figure = Figure((5.2, 3.2))
    axes = figure.add_subplot()
    axes.plot(ahead, errors.model, ".-", color=figures.COLOURS[0], label="model")
    axes.plot(ahead, errors.unchanged, "--", color=figures.COLOURS[1], label="nothing changes")
    axes.set_xlabel("decisions ahead")
    axes.set_ylabel("squared error " + ("of a pixel" if isinstance(model, FrameModel) else "/ variance"))
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return figure


def side_by_side(model: Model, episodes: list[Episode], columns: Sequence[str] = ()) -> Figure | Image.Image:
    """The longest episode, and what the model expects of it from its first observation and its actions.

    `columns` are those of the logs, which name the observation's numbers if there is one for each.
    """
    episode = max(episodes, key=lambda each: len(each.actions))
    steps = min(len(episode.actions), HORIZON if isinstance(model, FrameModel) else SHOWN_STEPS)
    real = episode.observations[: steps + 1]
    imagined = imagine(model, episode, np.array([0]), steps)[:, 0]
    if isinstance(model, FrameModel):
        redrawn = model.decode(model.call("encode", real)[0])
        frames = [list(each) for each in zip(real, redrawn, [redrawn[0], *imagined], strict=True)]
        return columns_of_time(frames, model.frames.action_repeat)
    names = [
        f"{leaf.name}[{index}]" if leaf.stop - leaf.start > 1 else leaf.name
        for leaf in leaves(model.observation_space)
        for index in range(leaf.stop - leaf.start)
    ]
    names = list(columns) if len(columns) == len(names) else names
    shown = np.argsort(np.ptp(real, axis=0) == 0, kind="stable")[:SHOWN_NUMBERS]  # Those that move come first.
    figure = Figure((5.2, 0.8 + 0.8 * len(shown)))
    places = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axes, index in zip(places, shown, strict=True):
        axes.plot(real[:, index], color=figures.COLOURS[-1], lw=1, label="real")
        axes.plot(np.append(real[0, index], imagined[:, index]), "--", color=figures.COLOURS[0], label="imagined")
        axes.set_title(figures.printable(names[index], 60), loc="left", fontsize=8, pad=2)
    places[-1].set_xlabel("step")
    figure.legend(*places[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure
