"""The parts of a report that run a policy: test scores and a clip, and what they were played on."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from raywm.errors import InputError, RunError
from raywm.policies.policy import read_policy
from raywm.reports.groups import Group, Say, Seed
from raywm.reports.video import NoPictures, record
from raywm.runs.environment import Recipe
from raywm.runs.evaluation import Subject, as_overrides, changes_between, evaluate, needs_users_files, open_subject
from raywm.user_code import variables
from raywm.worlds.settings import EnvSettings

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


def held_out_note(seed: Seed) -> str:
    """What sets validation and test episodes apart from training's."""
    if seed.status.imagined:
        return (
            "Training had logs and no environment. Validation returns are imagined, by networks that were fitted to "
            "the same logs and that the policy never trained in. Only test scores, which need test.env, are real."
        )
    trained = EnvSettings.parse(seed.experiment["env"])
    validation, test = (
        as_overrides(changes_between(trained, trained.merged(seed.experiment.get(group, {}).get("env", {}))))
        for group in ("eval", "test")
    )
    seeds_alone = "differ from training by their seeds alone"
    validation_note = f"Validation episodes {f'have {validation}' if validation else seeds_alone}."
    if (seed.experiment.get("tasks") or {}).get("test"):
        test = " and ".join(filter(None, (test, "tasks from the ranges in tasks.test")))
    if not test:
        return f"Test episodes {seeds_alone}: no data is held out for them (see test.env). {validation_note}"
    if test == validation:
        return f"Test episodes have {test}. So do the validation episodes, which chose the best policy."
    return f"Test episodes have {test}. {validation_note}"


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


def clip(subject: Subject) -> bytes | None:
    """None if the environment has no pictures."""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(NoPictures):
        path = Path(folder, "clip.mp4")
        record(subject, path, seconds=CLIP_SECONDS, kilobits=CLIP_KILOBITS)
        return path.read_bytes()
    return None
