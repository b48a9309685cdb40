import json

from raywm.cli import options
from raywm.runs.run import open_run

EXAMPLE = "raywm status runs/swimmer-es"


def command(run: options.RunFolder, as_json: options.Json = False) -> None:
    """Show how far a run's trials have come."""
    opened = open_run(run)
    if as_json:
        return print(json.dumps(opened.status()))
    from raywm.cli.display import make_console, show_status

    show_status(make_console(), opened)
    for trial in opened.status()["trials"]:
        if trial["state"] == "failed":
            print(f"\n{trial['id']} failed: {trial['error']}")
