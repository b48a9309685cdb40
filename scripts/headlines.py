"""The README's results, worded here and worked out from the records."""

import statistics

from benchmarks.time_to_score import median_run
from scripts.measured import column, duration, median, pooled, read, score, time_taken

TRAINED_ON = {  # The scores that the README shows, by their records.
    "scores-halfcheetah-ppo": "The simulator",
    "scores-walker2d-ppo": "The simulator, with a cheaper integrator",
    "scores-walker2d-es": "The simulator, with a cheaper integrator",
    "scores-ant-es": "The simulator, with a cheaper integrator",
    "scores-humanoid-sac": "The simulator",
    "scores-halfcheetah-cem-rl": "The simulator",
    "scores-hopper-mppve": "The simulator, and its learned model",
    "scores-carracing-world-models": "raywm's own NumPy stand-in for the game",
    "scores-carracing-dream": "M's dream, learned from EnvPool's port of the game",
    "scores-takecover-dream": "M's dream",
    "catch": "The game, with three keys; 5 is perfect",
}
RACES = {"Swimmer": "swimmer-es", "HalfCheetah": "halfcheetah-es", "Hopper": "hopper-es"}


def robots() -> str:
    rows = read("walking-race-quadruped-walk")["table"]
    ours = [row["Seconds"] for row in rows if row["Trainer"] == "raywm"]
    theirs = [row["Seconds"] for row in rows if row["Trainer"] != "raywm"]
    sooner = int(statistics.median(theirs) / statistics.median(ours))
    return (
        f"**Robots.** A quadruped learns to hold 1 m/s for 20 s, under varied mass and friction, in {min(ours)} to "
        f"{max(ours)} s on two cores. In the median of {len(ours)} seeds, that is {sooner} times sooner than "
        "Stable-Baselines3's PPO. A hexapod and the pony above learn it with the same settings."
    )


def race() -> str:
    times = []
    finishes = []
    peer_runs = 0
    for task, experiment in RACES.items():
        record = read(f"time_to_score-{experiment}")
        ours = median_run([run for run in record["runs"] if run["contestant"] == "raywm"])["seconds"]
        times.append(f"{score(record['score'])} on {task} in {duration(ours)}")
        peers = [run for run in record["runs"] if run["contestant"] != "raywm"]
        peer_runs += len(peers)
        finishes += [(run["seconds"] / ours, run["contestant"], task) for run in peers if run["reached"]]
    sentence = (
        f"**Time to a score.** On two cores, ES validates at {', '.join(times[:-1])} and {times[-1]}. Given ten times "
        f"as long, {len(finishes)} of {peer_runs} runs of EvoTorch, Stable-Baselines3, sb3-contrib and RLlib got there "
        "with their makers' settings."
    )
    if finishes:
        ratio, peer, task = min(finishes)
        sentence += f" The closest, {peer} on {task}, took {ratio:.1f} times as long as raywm."
    return sentence


def speed() -> str:
    name = "es_speed-halfcheetah"
    ratios = dict(zip(column(name, "Set-up"), column(name, "First row over this, median"), strict=True))
    return (
        f"**Speed.** ES trains HalfCheetah at {ratios['Bare physics, 2 processes']:.0%} of the bare physics' rate, "
        f"and {ratios['EvoTorch `VecGymNE`, 2 actors']:.1f} times EvoTorch's."
    )


def three_keys() -> str:
    ours = column("three_keys-es", "Median reaches it")
    theirs = column("three_keys-sb3", "Median reaches it")
    return (
        f"**Three keys.** With no other setting, ES passes the usual threshold on {ours.count('yes')} of {len(ours)} "
        f"Gymnasium tasks in three minutes of one core, and default PPO on {theirs.count('yes')}."
    )


def score_rows() -> list[dict]:
    records = {name: pooled(name) for name in TRAINED_ON}
    return [
        {
            "Experiment": f"`{record['experiment']}`",
            "Test return": score(median(record, "mean")),
            "Policy": f"`{record['which']}`",
            "Trained on": TRAINED_ON[name],
            "Real steps": round(median(record, "env_steps")),
            "Whole command": time_taken(record),
            "Seeds": len(record["runs"]),
        }
        for name, record in records.items()
    ]


def sentences() -> list[str]:
    return [robots(), race(), speed(), three_keys()]
