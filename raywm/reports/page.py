"""`raywm report`: one HTML page that needs no other file, no network and no script."""

import base64
import io
import itertools
import os
import time
from importlib import resources
from typing import Any

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from raywm import __version__
from raywm.errors import InputError
from raywm.reports import diagnostics, exhibits, figures, tables
from raywm.reports.curves import STATISTICS, check_statistic
from raywm.reports.groups import Group, Runs, Say, Seed, by_env, read_groups
from raywm.reports.output import destination, replacing, write_csv
from raywm.stored import Tree
from raywm.worlds.real.make import go_headless

MEDIA_BYTES = 7 * 10**6  # of pictures and clips, as text; it leaves the tables room under 10 MB


class _Media:
    """Turns pictures and clips into data URLs until the page is full."""

    def __init__(self, say: Say) -> None:
        self._left = MEDIA_BYTES
        self._say = say

    @property
    def full(self) -> bool:
        return self._left < 0

    def url(self, kind: str, data: bytes) -> str | None:
        text = f"data:{kind};base64,{base64.b64encode(data).decode()}"
        self._left -= len(text)
        if self.full:
            self._say("Some pictures are left out to keep the page under 10 MB. Report on fewer runs to see them.")
        return None if self.full else text

    def image(self, image: Image.Image) -> str | None:
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        return self.url("image/png", buffer.getvalue())

    def chart(self, lines: list[figures.Line], x: str, y_label: str) -> str | None:
        if not lines or self.full:
            return None
        buffer = io.BytesIO()
        with figures.style():
            figure = Figure((5.2, figures.height(lines, 64) - 0.3))
            figures.draw(figure.add_subplot(), lines, x, y_label, 64)
            figure.savefig(buffer, format="png", dpi=160)
        return self.url("image/png", buffer.getvalue())


def report(
    runs: Runs,
    out: str | os.PathLike[str],
    episodes: int = 0,
    statistic: str = "mean",
    smooth: int = 1,
    clips: bool | None = None,
    csv: str | os.PathLike[str] | None = None,
    say: Say = print,
) -> None:
    """With `episodes`, each seed's best policy also plays that many test episodes.

    The runs' own code is imported only for those, or if `clips` is True. By default, clips that need it are left out.
    """
    path = destination(out, ".html", ".htm")
    table = destination(csv, ".csv") if csv else None
    statistic = check_statistic(statistic)
    if clips is None and episodes:
        clips = True
    notes: list[str] = []

    def note(message: str) -> None:
        if message not in notes:
            notes.append(message)
            say(message)

    go_headless()
    with replacing(path) as partial:
        groups = read_groups(runs, note)
        envs = by_env(groups)
        if len(envs) > 1:
            note(f"These runs are on different environments ({', '.join(envs)}), so each has its own section.")
        tested = exhibits.score_on_test_seeds(groups, episodes, note) if episodes else {}
        scores = {group: tables.scores(group, statistic, tested) for alike in envs.values() for group in alike}
        media = _Media(note)
        # Every section's curves come before any section's extras, in case the page fills up.
        sections = [_summary(alike, [scores[g] for g in alike], media, statistic, smooth) for alike in envs.values()]
        for section, alike in zip(sections, envs.values(), strict=True):
            section["algorithms"] = [
                _algorithm(name, alike, media, statistic, smooth, clips, note)
                for name in dict.fromkeys(group.algorithm for group in alike)
            ]
        opened = list({seed.run.path: seed.run for group in groups for seed in group.seeds}.values())
        template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
        engine = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        text = engine.from_string(template).render(
            sections=sections,
            notes=notes,
            runs=opened,
            statistic=STATISTICS[statistic],
            smooth=smooth,
            episodes=episodes,
            made=f"raywm {__version__} on {time.strftime('%Y-%m-%d %H:%M')}",
        )
        partial.write_text(text, "utf-8", "replace")
    if table:
        write_csv(table, [list(scores[groups[0]]), *(list(row.values()) for row in scores.values())])


def _summary(groups: list[Group], scores: list[Tree], media: _Media, statistic: str, smooth: int) -> Tree:
    curves = []
    for x in ("env_steps", "seconds"):
        lines = (
            figures.make_line(g, figures.colour(i), "eval_return", x, statistic, smooth) for i, g in enumerate(groups)
        )
        if url := media.chart([line for line in lines if line], x, "validation return"):
            curves.append({"url": url, "title": f"Return against {figures.AXES[x]}"})
    runs = {seed.run.path: seed.run for group in groups for seed in group.seeds}.values()
    return {
        "env": groups[0].env,
        "curves": curves,
        "scores": tables.score_table(scores, statistic),
        "trials": tables.trial_table(groups),
        "settings": tables.settings_table(groups),
        "rankings": [(run.path.name, ranking) for run in runs if (ranking := tables.ranking_table(run))],
        "time": _time(groups[: len(figures.COLOURS)]),
    }


def _time(groups: list[Group]) -> list[Tree]:
    shades = {"other": "#bbbbbb"}
    palette = itertools.cycle(figures.COLOURS)
    bars = []
    for group in groups:
        spent = tables.time_spent(group)
        total = sum(spent.values())
        if total:
            for name in spent:
                if name not in shades:
                    shades[name] = next(palette)
            parts = [(name, 100 * seconds / total, shades[name]) for name, seconds in spent.items()]
            bars.append({"label": group.label, "total": tables.duration(total), "parts": parts})
    return bars


def _algorithm(
    name: str, groups: list[Group], media: _Media, statistic: str, smooth: int, clips: bool | None, say: Say
) -> Tree:
    own = [(group, figures.colour(rank)) for rank, group in enumerate(groups) if group.algorithm == name]
    part: dict[str, Any] = {"name": name, "charts": [], "clip": None, "dream": None}
    for panel in diagnostics.panels(own, statistic, smooth):
        if url := media.chart(panel.lines, panel.x, panel.unit):
            part["charts"].append({"url": url, "title": panel.title})
    best = exhibits.champion(own[0][0])
    if best and clips is not False and not media.full:
        with exhibits.optional("clip", best, say):
            if not clips and exhibits.runs_users_code(best):
                raise InputError("filming it would run the code of its folder. If you trust that, add --clips.")
            part |= _films(best, media, say)
    return part


def _films(seed: Seed, media: _Media, say: Say) -> Tree:
    films: Tree = {"star": seed.name}
    subject = exhibits.subject_of(seed)
    with exhibits.optional("clip", seed, say):
        films["clip"] = media.url("video/mp4", exhibits.clip(subject))
    if subject.policy.vision:
        from raywm.reports.dream import strip

        with exhibits.optional("dream", seed, say):
            films["dream"] = media.image(strip(subject))
    return films
