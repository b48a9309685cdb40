"""The hardware that a trial asks for."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from raywm import machine
from raywm.errors import InputError
from raywm.settings import Settings
from raywm.user_code.guards import DEFAULT_DEADLINE


class ResourceSettings(Settings):
    gpus: NonNegativeFloat = 0.0
    """GPUs for each trial, whole or fractional, for its learner and its model servers. Only servers use more than 1."""
    model_servers: int | None = Field(None, ge=1, le=1024)
    """Model servers for each trial. Default: one for every 8 workers, and from 1 to 8 on each GPU."""
    threads: int | None = Field(None, ge=1, le=1024)
    """Threads of a torch learner. Default: `OMP_NUM_THREADS`, or a trial's share of the cores, up to 4."""
    deadline: PositiveFloat = DEFAULT_DEADLINE
    """Seconds before a job counts as hung and runs again. It grows to ten times the slowest finished job."""
    worker_memory_mb: PositiveFloat = 4096.0
    """A worker that has grown past this is replaced between jobs."""
    wait: PositiveFloat = 600.0
    """Seconds to wait for workers from an autoscaler, or after all were lost."""
    max_cpus: PositiveInt | None = None
    """CPUs that the cluster may grow to, under an autoscaler other than `ray up`'s. Default: `RAYWM_MAX_CPUS`."""
    max_gpus: PositiveInt | None = None
    """The same for GPUs. Default: `RAYWM_MAX_GPUS`."""
    dashboard: bool = True
    """Start the Ray dashboard with an embedded Ray."""


def require_memory(size: int, what: str, key: str) -> None:
    total = machine.memory()
    if size > total:
        raise InputError(
            f"{what} would take {size / 2**30:.1f} GiB; this machine has {total / 2**30:.1f}. Lower it.", key
        )
