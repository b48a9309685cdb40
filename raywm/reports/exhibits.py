"""The parts of a report that run a policy: test scores, a clip, and a strip of M's dream."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from raywm.errors import InputError, RunError
from raywm.policies.policy import read_policy
from raywm.reports.groups import Group, Say, Seed
from raywm.reports.video import record
from raywm.runs.environment import Recipe
from raywm.runs.evaluation import Subject, evaluate, needs_users_files, open_subject
from raywm.user_code import variables

CLIP_SECONDS, CLIP_KILOBITS = 8, 500


@contextlib.contextmanager
def optional(what: str, seed: Seed, say: Say) -> Iterator[None]:
    """The environment may need what this machine lacks; the page is still worth having."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}"
        # A traceback's other lines quote the user's code, where a credential may be typed.
        lines = seed.secrets.scrub(variables.hide(cause)).strip().splitlines()
        ends = dict.fromkeys([lines[0], lines[-1]])
        say(f"No {what} of {seed.name}: {' '.join(ends)}")


def subject_of(seed: Seed) -> Subject:
    return open_subject(str(seed.run.path), seed.status.id)


def runs_users_code(seed: Seed) -> bool:
    """Whether playing this trial's policy would import anything that its folder holds or names."""
    policy = read_policy(seed.run.trial(seed.status.id).find_policy("best"))
    return needs_users_files(Recipe.of_run(seed.run, seed.status.id).test_env, policy)


def champion(group: Group) -> Seed | None:
    scored = [seed for seed in group.seeds if seed.status.best_return is not None]
    return max(scored, key=lambda seed: seed.status.best_rank or (), default=None)


def score_on_test_seeds(groups: list[Group], episodes: int, say: Say) -> dict[Seed, float]:
    tested = {}
    validated = [seed for group in groups for seed in group.seeds if seed.status.best_return is not None]
    for seed in validated:
        with optional("test score", seed, say):
            tested[seed] = evaluate(subject_of(seed), episodes)["mean"]
    return tested


def clip(subject: Subject) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.mp4")
        record(subject, path, seconds=CLIP_SECONDS, kilobits=CLIP_KILOBITS)
        return path.read_bytes()
