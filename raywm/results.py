"""The public `Run`: a run folder, with what the commands do to one. Each method imports what it needs when called."""

import html
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raywm.runs import run as folders

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from raywm.experiments.overrides import Overrides
    from raywm.runs.learned.loading import Model


class Run(folders.Run):
    """A run's trials, metrics and policies. `launch`, `resume` and `open_run` give one.

    It stands for its folder wherever a path is wanted. In each method, `trial` is a trial's id or seed (by default
    the best trial), and `which` is `best`, `last` or the iteration of a kept checkpoint.
    """

    def evaluate(
        self,
        episodes: int = 10,
        seed: int = 0,
        *,
        trial: str | int | None = None,
        which: str | int = "best",
        env: "str | Mapping[str, Any] | None" = None,
        overrides: "Overrides" = None,
        record: str | os.PathLike[str] | None = None,
    ) -> dict[str, Any]:
        """Score a policy on test seeds, with `test.env`, and give the dict that `raywm eval --json` prints.

        `env` names an experiment whose environment is used instead of the run's. `overrides` change the environment,
        as in `{"env.kwargs.months": [7]}`. `record` names a .parquet file, which gets a row for each step.
        """
        from raywm.reports.steps import recording
        from raywm.runs.evaluation import evaluate, open_subject

        with recording(record) as recorded:
            return evaluate(open_subject(self, trial, which, env, overrides), episodes, seed, recorded)

    def plot(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        metric: str = "eval_return",
        x: str = "auto",
        statistic: str = "mean",
        smooth: int = 1,
        title: str | None = None,
        labels: Sequence[str] = (),
        baseline: float | Mapping[str, float] | None = None,
        log: str = "",
    ) -> "Figure":
        """The learning curves of `raywm plot`, as a matplotlib figure. With `out`, it is also saved there.

        `labels` names each curve, `baseline` is a level or several by name, and `log` is `x`, `y` or `xy`.
        """
        from raywm.reports.plot import plot

        look: dict[str, Any] = {"title": title, "labels": labels, "baseline": baseline, "log": log}
        return plot([self], out, metric=metric, x=x, statistic=statistic, smooth=smooth, **look)

    def video(
        self,
        out: str | os.PathLike[str],
        episodes: int = 1,
        seed: int = 0,
        seconds: float = 30,
        *,
        dream: bool = False,
        horizon: int = 50,
        trial: str | int | None = None,
        which: str | int = "best",
        env: str | None = None,
        overrides: "Overrides" = None,
    ) -> Path:
        """Film test episodes as `raywm video` does, into an .mp4 or .gif file, and give its path."""
        from raywm.reports.video import record

        choice: dict[str, Any] = {"trial": trial, "which": which, "experiment": env, "overrides": overrides}
        record(self, out, episodes, seed, seconds, dream=dream, horizon=horizon, **choice)
        return Path(out).expanduser()

    def model(self, trial: str | int | None = None) -> "Model":
        """The latest model that the run learned: MPPVE's `VectorModel`, or World Models' `FrameModel`."""
        from raywm.runs.learned.loading import read_model

        return read_model(self.trial(trial))[0]

    def export(
        self,
        out: str | os.PathLike[str],
        *,
        trial: str | int | None = None,
        which: str | int = "best",
        what: str = "policy",
    ) -> Path:
        """Write the `policy` or the `model` as `raywm export` does, to .safetensors or .onnx, and give its path."""
        from raywm.reports.exporting import export

        export(self, out, trial, which, what=what)
        return Path(out).expanduser()

    def _repr_html_(self) -> str:
        from raywm.runs.watchers.status_table import html_table

        return f"<p><code>{html.escape(str(self.path))}</code></p>{html_table(self.statuses())}"


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open a run folder, whether it is finished, stopped or still running."""
    return Run(folders.open_run(path).path)
