from raywm.cli import options, remote

EXAMPLE = "raywm resume runs/swimmer-es stop.env_steps=5e6 stop.reward=null"


def command(
    run: options.RunAnywhere,
    overrides: options.Overrides = None,
    detach: options.Detach = False,
    cluster: options.Cluster = None,
    address: options.Address = None,
) -> None:
    """Go on with a run. Its budget and resources may change; nothing else."""
    if cluster is not None or address is not None:
        remote.Head(cluster, address).train("resume", detach, run=run, overrides=overrides)
    elif detach:
        remote.in_background("resume", detach=True, run=run, overrides=overrides)
    else:
        from raywm import api
        from raywm.cli.display import Display

        with Display().shown() as display:
            api.resume(run, overrides, progress=display)
