from raywm.cli import options

EXAMPLE = "raywm resume runs/swimmer-es stop.env_steps=5e6 stop.reward=null"


def command(run: options.RunFolder, overrides: options.Overrides = None) -> None:
    """Go on with a run. Its budget and resources may change; nothing else."""
    from raywm import api
    from raywm.cli.display import following

    with following() as display:
        api.resume(run, overrides, progress=display)
