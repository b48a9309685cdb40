"""The README's results, worded here and worked out from the records."""

import statistics

from benchmarks.time_to_score import median_run
from scripts.measured import column, duration, hardware, median, read, score, time_taken

TRAINED_ON = {  # The scores that the README shows, by their records.
    "scores-humanoid-ppo": "The simulator, with a cheaper integrator",
    "scores-halfcheetah-cem-rl": "The simulator",
    "scores-halfcheetah-mppve": "The simulator's learned model",
    "scores-walker2d-mppve": "The simulator's learned model",
    "scores-humanoid-mppve": "The simulator's learned model",
    "scores-carracing-dream": "A dream, learned from EnvPool's port of the game",
    "scores-takecover-dream": "A dream",
    "catch": "A dream, with three keys; 5 is perfect",
}
RACES = {"HalfCheetah": "halfcheetah-ppo", "Walker2d": "walker2d-ppo"}


def robots() -> str:
    rows = read("joystick-onnx-unitree_go1")["table"]
    speed, turn = (statistics.median(row[key] for row in rows) for key in ("Velocity error, m/s", "Turn error, rad/s"))
    return (
        f"**Robots.** After {rows[0]['Minutes']} minutes on {hardware({'cores': rows[0]['Cores']})}, a Go1's ONNX "
        f"controller follows commands within {speed:.2f} m/s and {turn:.2f} rad/s, under delay and pushes. "
        f"It fell in {sum(row['Falls in 50'] for row in rows)} of {50 * len(rows)} episodes."
    )


def _race(task: str, experiment: str) -> str:
    record = read(f"time_to_score-{experiment}")
    ours = median_run([run for run in record["runs"] if run["contestant"] == "raywm"])["seconds"]
    theirs = min(run["seconds"] for run in record["runs"] if run["contestant"] != "raywm" and run["reached"])
    return f"{score(record['score'])} on {task} in {duration(ours)}, {theirs / ours:.1f} times sooner"


def race() -> str:
    results = ", and at ".join(_race(task, experiment) for task, experiment in RACES.items())
    return (
        "**Against tuned peers.** On two cores, beside the quicker of rl_games and a tuned Stable-Baselines3, both on "
        f"EnvPool, PPO validates at {results}. Both peers start sooner, and on Walker2d both need fewer steps."
    )


def speed() -> str:
    name = "es_speed-halfcheetah"
    ratios = dict(zip(column(name, "Set-up"), column(name, "First row over this, median"), strict=True))
    return (
        f"**Speed.** ES trains HalfCheetah at {ratios['Bare physics, 2 processes']:.0%} of the bare physics' rate, "
        f"and {ratios['EvoTorch `VecGymNE`, 2 actors']:.1f} times EvoTorch's."
    )


def three_keys() -> str:
    es, ppo = (column(f"three_keys-{name}", "Median reaches it") for name in ("es", "ppo"))
    return (
        f"**Three keys.** With no other setting, ES passes the usual threshold on {es.count('yes')} of {len(es)} "
        f"Gymnasium tasks in three minutes of one core, and PPO on {ppo.count('yes')}."
    )


def score_rows() -> list[dict]:
    records = {name: read(name) for name in TRAINED_ON}
    return [
        {
            "Experiment": f"`{record['experiment']}`",
            "Test return": score(median(record, "mean")),
            "Trained on": TRAINED_ON[name],
            "Real steps": round(median(record, "env_steps")),
            "Whole command": time_taken(record),
            "Seeds": len(record["runs"]),
        }
        for name, record in records.items()
    ]


def sentences() -> list[str]:
    return [robots(), race(), speed(), three_keys()]
