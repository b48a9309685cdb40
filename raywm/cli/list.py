from raywm.experiments.shipped import measured, shipped

EXAMPLE = "raywm list"


def command() -> None:
    """List the shipped experiments, with their measured scores and times."""
    experiments = shipped()
    results = measured()
    width = max(map(len, experiments))
    for name, summary in experiments.items():
        print(f"{name:<{width}}  {summary} {results.get(name, '')}".rstrip())
