"""`raywm export`: a run's policy or learned model as one file that runs without Ray."""

import os
from dataclasses import replace
from typing import Any

from raywm.errors import InputError
from raywm.policies.policy import Policy, read_policy
from raywm.reports.gait import is_joystick
from raywm.reports.output import destination, replacing
from raywm.runs.environment import Recipe
from raywm.runs.evaluation import Subject, locate_policy, open_subject
from raywm.runs.run import Run, open_run
from raywm.runs.saved_policies import read_saved


def export(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    trial: str | int | None = None,
    which: str | int = "best",
    env: str | None = None,
    what: str = "policy",
) -> list[str]:
    """Write a .safetensors or .onnx file. Gives notes on its use."""
    if what not in ("policy", "model"):
        raise InputError(f"must be policy or model, not {what!r}.", "--what")
    if what == "model" and which not in ("best", "last"):
        raise InputError("chooses among policies. The model is always the latest.", "--which")
    return export_policy(source, out, trial, which, env) if what == "policy" else _export_model(source, out, trial, env)


def _export_model(
    source: str | os.PathLike[str], out: str | os.PathLike[str], trial: str | int | None, env: str | None
) -> list[str]:
    from raywm.runs.learned.loading import read_model

    path = destination(out, ".safetensors", ".onnx")
    folder = open_run(source).trial(trial)
    model, _ = read_model(folder)
    with replacing(path) as partial:
        if path.suffix.lower() == ".safetensors":
            model.save(partial)
            return ["Read it with raywm.load_model."]
        from raywm.reports.onnx.graph import signature
        from raywm.reports.onnx.learned import model_to_onnx

        policy = read_policy(folder.find_policy("last"))
        rendered = _rendered(open_subject(source, folder.id, "last", env)) if policy.needs_render else None
        graph = model_to_onnx(model, policy, rendered)
        partial.write_bytes(graph.SerializeToString())
    return signature(graph)


def export_policy(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    trial: str | int | None = None,
    which: str | int = "best",
    env: str | None = None,
) -> list[str]:
    """Write a .safetensors or .onnx file from a run folder, a policy file or a checkpoint. Gives notes on its use."""
    path = destination(out, ".safetensors", ".onnx")
    saved, folder = locate_policy(source, trial, which)
    policy = read_saved(saved, folder.record().experiment if folder else {})
    notes: list[str] = []
    if path.suffix.lower() == ".safetensors":
        data = policy.to_bytes()
    elif is_joystick(policy):
        subject = open_subject(source, trial, which, env)
        if folder and not env:  # The controller is the one that was trained, whatever `test.env` changes.
            trained = Recipe.of_run(Run(folder.path.parents[1]), folder.id)
            subject = replace(subject, env=trained.env, code=trained.code)
        data, notes = _controller(subject)
    elif policy.network.settings.own or policy.needs_render:
        # Here an export runs code: a graph is traced from the network, and a frame comes from `render`.
        subject = open_subject(source, trial, which, env)
        data, notes = _onnx(subject.policy, _rendered(subject) if policy.needs_render else None)
    else:
        data, notes = _onnx(policy, None)
    with replacing(path) as partial:
        partial.write_bytes(data)
    return notes


def _controller(subject: Subject) -> tuple[bytes, list[str]]:
    from raywm.reports.onnx.controller import controller_to_onnx
    from raywm.reports.onnx.graph import signature
    from raywm.worlds.robots.joystick import Joystick

    with subject.open_env() as env:
        if not isinstance(env.unwrapped, Joystick):
            return _onnx(subject.policy, None)
        kind = type(env.unwrapped)
        if subject.env.wrappers or (kind.observe, kind.control) != (Joystick.observe, Joystick.control):
            raise InputError(
                "an ONNX controller can hold no wrapper, and no `observe` or `control` of your own. "
                "Export a .safetensors file."
            )
        if "privileged" in subject.policy.observation_space.spaces:  # type: ignore[attr-defined]
            raise InputError("this policy reads the privileged part, which no robot can. Leave critic.privileged out.")
        model = controller_to_onnx(subject.policy, env.unwrapped)
    advice = "Start with a state of zeros, then pass each next_state back in. examples/drive.py shows the loop."
    return model.SerializeToString(), [*signature(model), advice]


def _rendered(subject: Subject) -> Any:
    """A policy that reads rendered frames does not record their size, so ask its environment."""
    from raywm.reports.video import open_to_film

    with open_to_film(subject) as env:
        env.reset(seed=0)
        return env.render()


def _onnx(policy: Policy, rendered: Any) -> tuple[bytes, list[str]]:
    from raywm.reports.onnx.export import to_onnx
    from raywm.reports.onnx.graph import signature

    model = to_onnx(policy, rendered)
    notes = signature(model)
    if policy.network.recurrent or policy.vision:
        notes.append("Start each episode with a state of zeros, then pass each next_state back in.")
    if policy.vision and policy.vision["sample"]:
        notes.append("Draw noise from a standard normal at each step, as in training; zeros give the mean of z.")
    if policy.choice.sample:
        notes.append(
            "Draw uniform from [0, 1) at each step, as in training; 0.5 throughout gives the likeliest action."
        )
    if policy.choice.info_mask:
        notes.append(f"Pass info[{policy.choice.info_mask!r}] as action_mask: true for each choice that is allowed.")
    if policy.adaptation:
        notes.append("This is the policy before adaptation. For one task's, export a file saved after policy.adapt().")
    return model.SerializeToString(), notes
