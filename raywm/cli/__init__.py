"""The command line: one file for each command, each importing what it needs only when it runs."""

import os
import sys
from importlib import import_module

import typer

from raywm import __version__
from raywm.errors import InputError, RunError

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
_TRAINING = ("list", "check", "launch", "resume", "slurm", "status", "logs", "stop", "pull")
_RESULTS = ("eval", "export", "video", "plot", "report")
for name in (*_TRAINING, *_RESULTS, "schema"):
    module = import_module(f"raywm.cli.{name}")
    app.command(name, epilog=f"Example: {module.EXAMPLE}")(module.command)


def _version(asked: bool) -> None:
    if asked:
        print(f"raywm {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_version, is_eager=True, help="Show the version."),
) -> None:
    """Train populations of policies on Ray. Start with: raywm launch swimmer-es"""


def main() -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        app(prog_name="raywm")
    except (InputError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
