from raywm.cli import options
from raywm.runs import locks
from raywm.runs.run import open_run

EXAMPLE = "raywm stop runs/swimmer-es"


def command(run: options.RunFolder) -> None:
    """Have a run save and stop after its current iteration."""
    opened = open_run(run)
    if not opened.running:
        return print(f"{run} is not running.")
    opened.stop_request.touch()
    locks.is_held(opened.lock, wait=True)
    print(f"Stopped. To go on: raywm resume {run}")
