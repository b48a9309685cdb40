"""SAC, TD3, CEM-RL and MPPVE.

`settings` also takes an experiment as a user wrote it, so it knows the defaults of the keys that it reads. It
leaves a key that depends on a search space for when that has been drawn. NumPy is imported late, for `raywm --help`.
"""

from raywm.stored import Tree

NAMES = ("sac", "td3", "cem-rl", "mppve")
COOLED = 0.02  # The share of the actor's learning rate that `cool_down` left.


def settings(values: Tree) -> None:
    name = values.get("algorithm")
    # The record of a user's subclass of a built-in algorithm is known by its keys.
    if name not in NAMES and not {"critic", "critic_lr", "replay_size", "precision", "update_every"} <= values.keys():
        return
    if name not in ("sac", "td3"):
        for key, convert in {"plain_td3": _plain_td3_as_td3, "model_free": _model_free_as_sac}.items():
            if isinstance(values.get(key), bool) and values.pop(key):
                convert(values)
    if isinstance(values.get("rollouts"), dict):
        _rollout_length_as_schedule(values["rollouts"], values.get("random_steps", 5000))
    _cool_down_as_schedule(values)


def old_values(values: Tree) -> None:
    """For a trial's record: what it ran with, where a key is newer than the trial."""
    if "update_style" in values and "n_grad" in values:
        values.setdefault("lag", 0)
    elif "critic_updates" in values and "random_steps" in values and "replay_size" in values:
        values.setdefault("envs", 1)
        values.setdefault("survival_bonus", 0.0)
        values["critic"].setdefault("kind", "mlp")
    if "plan_length" in values:
        values.setdefault("gradient", "plans")


def usable_gpus(values: Tree) -> None:
    """Without model servers, a trial that asked for several GPUs ran on one."""
    resources = values.get("resources") or {}
    unserved = values.get("algorithm") in ("cem-rl", "sac", "td3", "ppo") or values.get("inference") == "local"
    if (unserved or values.get("workers") == 0) and resources.get("gpus", 0) > 1:
        resources["gpus"] = 1.0


def _plain_td3_as_td3(values: Tree) -> None:
    """It learned between episodes, and now learns after each step, with as many updates."""
    for key in ("search", "n_grad", "update_style", "same_episodes", "lag"):
        values.pop(key, None)
    values["algorithm"] = "td3"
    values["random_steps"] = max(values.get("random_steps", 0), values.pop("learning_starts", 10_000))
    values["policy"] = {"hidden": [400, 300], "activation": "tanh"} | values.get("policy", {})
    values["critic"] = {"hidden": [400, 300], "activation": "leaky_relu"} | values.get("critic", {})
    # An iteration was an episode, and each was validated.
    env = values.get("env")
    values["iteration_steps"] = (env.get("max_steps") if isinstance(env, dict) else None) or 1000
    validation = values.setdefault("eval", {})
    validation["every"] = validation.get("every") or 1
    for key, default in {"batch_size": 100, "actor_lr": 1e-3, "critic_lr": 1e-3}.items():
        values.setdefault(key, default)


def _model_free_as_sac(values: Tree) -> None:
    for key in ("plan_length", "dynamics", "rollouts", "real_share", "actor_batch_size", "bias_episodes"):
        values.pop(key, None)
    values["algorithm"] = "sac"
    values["iteration_steps"] = values.pop("refit_every", 250)
    values["policy_delay"] = values.setdefault("critic_updates", 20)  # The actor had one update in a round.
    values.setdefault("actor_grad_clip", 10.0)


def _rollout_length_as_schedule(rollouts: Tree, random_steps: int) -> None:
    """The length grew from `length[0]` to `length[1]` between the steps `over`, counted from the end of the warm-up."""
    over = rollouts.get("over", (20_000, 50_000))
    lengths = rollouts.get("length", 1)
    if "over" in rollouts:
        lengths = [lengths, lengths] if _is_number(lengths) else _scheduled_values(lengths) or lengths
    if not (_is_pair(lengths) and _is_pair(over) and _is_number(random_steps)):
        return
    rollouts.pop("over", None)
    points = [[random_steps + over[end], lengths[end]] for end in (0, 1)]
    rollouts["length"] = lengths[0] if lengths[0] == lengths[1] else {"env_steps": points}


def _cool_down_as_schedule(values: Tree) -> None:
    span = values.get("cool_down")
    rate = values.get("actor_lr", 3e-4)
    rate, *_ = _scheduled_values(rate) or [rate]
    if span is None:
        values.pop("cool_down", None)
    elif _is_pair(span) and _is_number(rate):
        del values["cool_down"]
        values["actor_lr"] = {"env_steps": [[span[0], rate], [span[1], COOLED * rate]]}


def _scheduled_values(setting: object) -> list[float]:
    """An override in the old form may meet a shipped experiment in the new one."""
    points = setting.get("env_steps") if isinstance(setting, dict) else None
    return [value for _, value in points] if isinstance(points, list) and all(map(_is_pair, points)) else []


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_number, value))


def state(stored: Tree, settings: Tree) -> None:
    import numpy as np

    name = settings["algorithm"]
    if name == "ppo":
        stored["learner"].setdefault("averaged", stored["learner"]["actor"])
    # An algorithm of the user's own may be a subclass of a built-in one, so its state is known by its keys.
    if name not in NAMES and not ("precision" in stored and stored.keys() & {"learner", "alone"}):
        return
    stored.pop("kernels", None)
    if trainee := stored.pop("alone", None):
        episodes, steps, _ = stored.pop("counts")
        del stored["search"]
        stored["learner"] = {"trainee": trainee, "critics": stored.pop("critics")}
        no_actions = np.empty(0, np.float32)
        stored["real"] = {"counts": [steps, episodes], "actions": no_actions, "transitions": stored.pop("replay")}
    if "learner" not in stored:
        stored.setdefault("trained", None)
    elif "real" in stored and "streams" not in stored:
        _collector_as_stream(stored, settings["survival_bonus"])
    if "recipes" in stored:
        stored["fits"] = stored.pop("recipes")
    _optimisers(stored, built_in_critic=":" not in settings["critic"]["kind"])


def _collector_as_stream(stored: Tree, survival_bonus: float) -> None:
    """The one live episode was its number and its actions. Its other columns are the last rows of the replay."""
    import numpy as np

    real = stored["real"]
    steps, episode = real.pop("counts")
    actions = real.pop("actions")
    age = len(actions)
    live = dict.fromkeys(("observations", "actions", "rewards"), np.zeros(0))
    rows, added = real["transitions"]["rows"], real["transitions"]["added"]
    if kept := min(age, len(rows)):
        latest = rows[np.arange(added - kept, added) % len(rows)]
        size = (rows.shape[1] - actions.shape[1] - 2) // 2  # A row is s, a, r, whether it was terminal, and s′.
        live = {
            "observations": np.concatenate([latest[:1, :size], latest[:, -size:]]),
            "actions": actions[-kept:],
            "rewards": latest[:, -size - 2].astype(np.float64) + survival_bonus,
        }
    real |= {"steps": steps, "live": [live]}
    position = {
        "clock": age,
        "episodes": np.array([episode]),
        "ages": np.array([age]),
        "returns": np.zeros(1),
        "observations": None,
        "saved": None,
        "since_reset": np.array([age]),
        "reset_episodes": np.array([episode]),
        "reset_observations": None,
    }
    block = {"position": position, "actions": actions[:, None], "ended": np.zeros((age, 1), bool)}
    stored |= {"streams": {"blocks": [block]}, "learned_steps": steps, "unshown_rewards": [], "unfinished": None}


def _optimisers(stored: Tree, built_in_critic: bool) -> None:
    learner = stored.get("learner", stored)
    if built_in_critic:
        learner["critics"]["adam"] = _torch_adam(learner["critics"]["adam"])
    if "trainee" in learner:
        learner["trainee"]["adam"] = _torch_adam(learner["trainee"]["adam"], flat=True)
    if "adams" in learner:
        learner["adams"] = [_torch_adam(each, flat=True) for each in learner["adams"]]
        learner.setdefault("standardiser", None)
    if "adams" in (ensemble := stored.get("ensemble") or {}):
        ensemble["adam"] = {str(index): _torch_adam(each)["0"] for index, each in enumerate(ensemble.pop("adams"))}


def _torch_adam(adam: Tree, flat: bool = False) -> Tree:
    """`flat` is for an actor, which the first release kept as a stack of one."""
    import numpy as np

    if "square" not in adam:
        return adam
    mean, square = (adam[name].ravel() if flat else adam[name] for name in ("mean", "square"))
    return {"0": {"step": np.asarray(adam["steps"], np.float32).reshape(()), "exp_avg": mean, "exp_avg_sq": square}}
