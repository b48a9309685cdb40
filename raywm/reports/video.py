"""`raywm video`: a policy playing test episodes, with no display."""

import contextlib
import gc
import math
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

import gymnasium as gym
import numpy as np

from raywm import seeds
from raywm.errors import InputError
from raywm.policies.frames import BYTE_RANGE, FrameSettings, pick
from raywm.policies.image_parts import large_parts
from raywm.reports.clock import StepCounter
from raywm.reports.encoding import FrameWriter, encoder
from raywm.reports.meshes import coarse_meshes
from raywm.reports.output import destination, replacing
from raywm.rollouts.pool import one_thread
from raywm.runs.evaluation import Subject, episode_errors, open_subject
from raywm.worlds.real.finding_frames import find_frames
from raywm.worlds.real.make import go_headless

MOST_FPS = 30
LEAST_SIDE = 256
_GL_FAULT = r"OpenGL|gladLoadGL|MUJOCO_GL|mujoco_rendering|mujoco/(egl|glfw|osmesa)"
_GL_REMEDY = (
    "With no display, MuJoCo needs OSMesa: `apt-get install libosmesa6` (Fedora: mesa-libOSMesa), then run with "
    "MUJOCO_GL=osmesa. With a GPU, libegl1 and MUJOCO_GL=egl are faster."
)


class NoPictures(InputError):
    """The environment neither renders nor has an image in its observation."""


Filmed = TypedDict("Filmed", {"env": str, "seed": int, "return": float, "steps": int, "cut": bool})


def record(
    source: str | os.PathLike[str] | Subject,
    out: str | os.PathLike[str],
    episodes: int = 1,
    seed: int = 0,
    seconds: float = 30,
    *,
    dream: bool = False,
    horizon: int = 50,
    kilobits: int | None = None,
    **choice: Any,
) -> list[Filmed]:
    """Film the episodes that `raywm eval` scores, for at most `seconds` each. Gives their returns and lengths.

    With `dream`, V's and M's pictures stand beside the real one, and M runs unaided for `horizon` decisions at a time.
    `choice` is passed to `open_subject`.
    """
    path = destination(out, ".mp4", ".gif")
    for name, value in (("episodes", episodes), ("seconds", seconds), ("horizon", horizon)):
        if not value > 0:
            raise InputError(f"must be above 0; got {value}.", f"--{name}")
    # The back end must be chosen before the user's own code can import MuJoCo.
    go_headless()
    subject = source if isinstance(source, Subject) else open_subject(source, **choice)
    policy = subject.policy
    if dream and not policy.vision:
        trained = policy.trained_on.get("algorithm", "another algorithm")
        raise InputError(f"--dream needs a world-models policy, and {trained} trained this one. Leave it out.")
    starts = seeds.episodes(seed, seeds.Purpose.TEST, episodes).tolist()
    with replacing(path) as partial, episode_errors(), open_to_film(subject, render=not dream) as world, one_thread():
        model = _model_to_lighten(world, subject)
        if model:
            # A smaller shadow map and no multisampling make frames four times as fast.
            model.vis.quality.shadowsize, model.vis.quality.offsamples = 1024, 0
        clock = StepCounter(world)
        held = policy.frames.action_repeat if dream and policy.frames else 1
        stride = held * math.ceil(clock.rate / held / MOST_FPS)
        with encoder(partial, clock.rate / stride, kilobits) as sink:
            camera = _Camera(subject, world, clock, sink, stride, seconds, horizon if dream else None)
            return [camera.film(start) for start in starts]


@contextlib.contextmanager
def open_to_film(subject: Subject, render: bool = True) -> Iterator[gym.Env]:
    """The environment, with a missing GL library explained. That fails on import or at the first frame."""
    hook = sys.unraisablehook
    try:
        with warnings.catch_warnings(action="ignore"), subject.open_env(render) as env:
            yield env
        return
    except Exception as error:
        files = " ".join(frame.filename for frame in traceback.extract_tb(error.__traceback__))
        if not re.search(_GL_FAULT, f"{error} {files}"):
            raise
        cause = str(error).strip().rpartition("\n")[2]
        # Gymnasium's half-built viewer raises again when it is collected, which would bury the message.
        sys.unraisablehook = lambda _: None
        traceback.clear_frames(error.__traceback__)
    gc.collect()
    sys.unraisablehook = hook
    chosen = os.environ.get("MUJOCO_GL", "unset")
    raise InputError(f"cannot render {subject.env.id} (MUJOCO_GL is {chosen}): {cause}\n{_GL_REMEDY}")


def _model_to_lighten(env: gym.Env, subject: Subject) -> Any:
    """MuJoCo's model, if a CPU draws it. A policy that reads rendered frames must see them as it did in training."""
    model = getattr(env.unwrapped, "model", None)
    is_slow = hasattr(model, "vis") and os.environ.get("MUJOCO_GL") == "osmesa"
    return model if is_slow and not subject.policy.needs_render else None


@dataclass(frozen=True)
class _Camera:
    subject: Subject
    env: gym.Env
    clock: StepCounter
    sink: FrameWriter
    stride: int  # Ticks of the clock for each frame of the video.
    seconds: float
    horizon: int | None  # None unless M's dream is shown.

    def film(self, start: int) -> Filmed:
        env = self.env
        policy, task = self.subject.prepare(env, start)
        observed = _observed_frames(env, self.subject)
        dreamer = None
        if self.horizon:
            from raywm.reports.dream import Dreamer

            dreamer = Dreamer(policy, start, self.horizon)
        step = 0
        written = 0
        cut = False

        def watch(observation: Any) -> bool:
            nonlocal step, written, cut
            if step == 0:
                # A reset may take steps of its own.
                self.clock.ticks = 0
            cut = self.clock.ticks >= self.seconds * self.clock.rate
            if cut:
                return True
            if dreamer:
                dreamer.follow(step)
            step += 1
            due = self.clock.ticks // self.stride + 1
            if due > written:
                if dreamer:
                    frame = dreamer.picture(env.render() if policy.needs_render else observation)
                else:
                    # The first picture makes the renderer.
                    model = None if written else _model_to_lighten(env, self.subject)
                    with coarse_meshes(model) if model else contextlib.nullcontext():
                        frame = _enlarged(_picture(env, observed, observation, self.subject.env.id))
                for _ in range(due - written):
                    self.sink(frame)
                written = due
            return False

        total, length = policy.play(env, start, task, watch)
        return {"env": self.subject.env_name, "seed": start, "return": total, "steps": length, "cut": cut}


def _observed_frames(env: gym.Env, subject: Subject) -> FrameSettings | None:
    """How to read the image in the observation, if it has one."""
    frames = subject.policy.frames
    if frames and frames.source == "observation":
        return frames
    if not large_parts(env.observation_space):
        return None
    return find_frames(FrameSettings(source="observation"), lambda render: env, subject.env.id)


def _picture(env: gym.Env, observed: FrameSettings | None, observation: Any, name: str) -> np.ndarray:
    """What the environment renders or, failing that, an image in its observation."""
    rendered: Any = None
    with contextlib.suppress(NotImplementedError):
        rendered = env.render()
    image = np.asarray(rendered)
    if image.ndim in (2, 3) and image.dtype.kind in "buif":
        # A rendered image has no space to give its bounds, and people draw floats on either scale.
        frames = FrameSettings(range=BYTE_RANGE if np.nanmax(image) > 1 else "auto")
        return frames.picture(image)
    if observed:
        return observed.picture(np.asarray(pick(observation, observed.key)))
    raise NoPictures(
        f"{name} gives no pictures. Give it a render() method that returns an RGB array [height, width, 3]. "
        "A run keeps its own copy of the file, so film the edited one with: raywm video RUN --env EXPERIMENT.yaml"
    )


def _enlarged(image: np.ndarray) -> np.ndarray:
    factor = max(1, LEAST_SIDE // max(image.shape[:2]))
    return image.repeat(factor, 0).repeat(factor, 1)
