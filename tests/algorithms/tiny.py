"""Each algorithm at the smallest size at which it still learns something."""

_LEARNER = {"critic": {"hidden": [8]}, "policy": {"hidden": [8]}, "batch_size": 8, "resources": {"threads": 1}}
_STEPWISE = _LEARNER | {"random_steps": 12, "replay_size": 1000}
_DYNAMICS = {"hidden": [8], "networks": 2, "elites": 1, "first_batches": 2, "batches": 2, "batch_size": 8}
_MODEL = {"dynamics": _DYNAMICS, "rollouts": {"starts": 8, "keep": 24}, "actor_batch_size": 8, "critic_updates": 1}
SETTINGS = {
    "es": {"search": {"method": "openes", "population": 4}, "policy": {"hidden": [8]}},
    "ppo": _LEARNER | {"envs": 2, "segment_steps": 7},
    "sac": _STEPWISE | {"iteration_steps": 12},
    "td3": _STEPWISE | {"iteration_steps": 12, "envs": 2},
    "cem-rl": _LEARNER | {"search": {"population": 4}, "n_grad": 1, "learning_starts": 10, "replay_size": 1000},
    "mppve": _STEPWISE | _MODEL | {"refit_every": 12, "plan_length": 2},
}


def tiny(algorithm, env, iterations=4, **changes):
    common = {"workers": 0, "stop": {"iterations": iterations}, "eval": {"every": 1, "episodes": 2}}
    return {"algorithm": algorithm, "env": env} | common | SETTINGS[algorithm] | changes
