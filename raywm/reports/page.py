"""`raywm report`: one HTML page that needs no other file, no network and no script."""

import base64
import io
import itertools
import os
import time
from importlib import resources

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from raywm import __version__
from raywm.errors import InputError
from raywm.reports import diagnostics, exhibits, figures, gait, lineage, tables
from raywm.reports.curves import STATISTICS, check_statistic
from raywm.reports.episode import episode_chart
from raywm.reports.groups import Group, Runs, Say, Seed, by_env, read_groups
from raywm.reports.output import destination, replacing, write_csv
from raywm.runs.environment import Recipe
from raywm.runs.evaluation import evaluate
from raywm.runs.learned.loading import learns_model, read_model
from raywm.stored import Tree
from raywm.worlds.real.make import go_headless

GAIT_EPISODES = 5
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

    def figure(self, figure: Figure) -> str | None:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=160)
        return self.url("image/png", buffer.getvalue())

    def chart(self, lines: list[figures.Line], x: str, y_label: str) -> str | None:
        if not lines or self.full:
            return None
        figure = Figure((5.2, figures.height(lines, 64) - 0.3))
        figures.draw(figure.add_subplot(), lines, x, y_label, 64)
        return self.figure(figure)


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
    with replacing(path) as partial, figures.style():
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
            algorithms = dict.fromkeys(group.algorithm for group in alike)
            section["episodes"] = [each for name in algorithms for each in _episode(name, alike, media, clips, note)]
            section["gaits"] = [
                each for name in algorithms for each in _gait(name, alike, episodes, media, clips, note)
            ]
            section["models"] = [each for name in algorithms for each in _model(name, alike, media, clips, note)]
            section["diagnostics"] = {name: _diagnostics(name, alike, media, statistic, smooth) for name in algorithms}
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
    x = figures.moving_axis(groups, "eval_return")
    imagined = groups[0].imagined
    charts = {
        f"{'Imagined return' if imagined else 'Return'} against {figures.AXES[each]}": ("eval_return", each)
        for each in (x, "seconds")
    }
    for name in dict.fromkeys([*filter(None, (group.seeds[0].status.metric for group in groups)), "is_success"]):
        charts[figures.metric_label(f"eval_info_{name}").capitalize()] = (f"eval_info_{name}", x)
    curves = []
    for title, (metric, axis) in charts.items():
        lines = figures.make_lines(groups, metric, axis, statistic, smooth)
        curves.append({"title": title, "url": media.chart(lines, axis, figures.metric_label(metric, imagined))})
    lineages = []
    for each in lineage.of_groups(groups):
        figure = Figure((8, each.inches))
        each.draw(figure)
        lineages.append({"title": "Population-based training", "url": media.figure(figure)})
    held_out: dict[str, list[str]] = {}
    for group in groups:
        held_out.setdefault(exhibits.held_out_note(group.seeds[0]), []).append(group.label)
    runs = {seed.run.path: seed.run for group in groups for seed in group.seeds}.values()
    return {
        "env": groups[0].env,
        "held_out": held_out,
        "curves": [each for each in curves if each["url"]],
        "lineages": lineages,
        "scores": tables.score_table(scores, statistic, imagined),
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


def _diagnostics(algorithm: str, groups: list[Group], media: _Media, statistic: str, smooth: int) -> list[Tree]:
    return [
        {"title": panel.title, "minor": panel.minor, "url": media.chart(panel.lines, panel.x, panel.unit)}
        for panel in diagnostics.panels(groups, algorithm, statistic, smooth)
    ]


def _episode(algorithm: str, groups: list[Group], media: _Media, clips: bool | None, say: Say) -> list[Tree]:
    """An algorithm's best policy at work: a clip, or else a chart."""
    seed = exhibits.champion(next(group for group in groups if group.algorithm == algorithm))
    if not seed or media.full or not _may_play(seed, clips, say):
        return []
    with exhibits.optional("clip", seed, say):
        return _play(seed, f"{algorithm}, {seed.name}", media, say)
    return []


def _may_play(seed: Seed, clips: bool | None, say: Say) -> bool:
    if clips is False or Recipe.of_run(seed.run, seed.status.id).test_env.is_absent:
        return False
    with exhibits.optional("clip", seed, say):
        if not clips and exhibits.runs_users_code(seed):
            raise InputError("playing it would run the code of its folder. If you trust that, add --clips.")
        return True
    return False


def _model(algorithm: str, groups: list[Group], media: _Media, clips: bool | None, say: Say) -> list[Tree]:
    """The learned model of an algorithm's best trial, on test episodes or on the logs that it held out."""
    seed = exhibits.champion(next(group for group in groups if group.algorithm == algorithm))
    if not seed or media.full or not learns_model(seed.experiment):
        return []
    if not seed.status.imagined and not _may_play(seed, clips, say):
        return []
    from raywm.reports import open_loop

    shown: list[Tree] = []
    with exhibits.optional("model error", seed, say):
        trial = seed.run.trial(seed.status.id)
        model, _ = read_model(trial)
        if seed.status.imagined:
            episodes = open_loop.held_out_episodes(trial, model)
        else:
            episodes = open_loop.played_episodes(exhibits.subject_of(seed))
        chart = open_loop.error_chart(model, episodes)
        shown.append({"title": f"Open-loop error, {seed.name}", "url": media.figure(chart)})
        pair = open_loop.side_by_side(model, episodes, seed.settings.get("data.observations", ()))
        title = "A real episode, and the same actions in the model"
        if isinstance(pair, Figure):
            shown.append({"title": title, "url": media.figure(pair)})
        else:
            shown.append({"title": title, "url": media.image(pair), "wide": True})
    return shown


def _gait(
    algorithm: str, groups: list[Group], episodes: int, media: _Media, clips: bool | None, say: Say
) -> list[Tree]:
    """A joystick policy's figures and footfalls. If it may not be played, the figures are its latest validation's."""
    seed = exhibits.champion(next(group for group in groups if group.algorithm == algorithm))
    if not seed or not gait.has_gait(seed.status.eval_info):
        return []
    info, source, pictures = seed.status.eval_info, "its latest validation", []
    with exhibits.optional("footfall diagram", seed, say):
        if clips or (clips is None and not exhibits.runs_users_code(seed)):
            subject = exhibits.subject_of(seed)
            count = episodes or GAIT_EPISODES
            info, source = evaluate(subject, count)["info"], f"its best policy in {count} test episodes"
            pictures = [{"title": "Footfalls", "url": media.figure(gait.footfalls(subject))}]
    rows = [[measure.label, measure.shown(info[name])] for name, measure in gait.MEASURES.items()]
    table = tables.Table(["Measure", "Mean"], rows)
    return [{"name": seed.name, "source": source, "verdict": gait.verdict(info), "table": table, "pictures": pictures}]


def _play(seed: Seed, title: str, media: _Media, say: Say) -> list[Tree]:
    subject = exhibits.subject_of(seed)
    shown: list[Tree] = []
    with exhibits.optional("clip", seed, say):
        clip = exhibits.clip(subject)
        if clip:
            shown.append({"title": title, "url": media.url("video/mp4", clip)})
    if not shown:
        with exhibits.optional("episode", seed, say):
            shown.append({"title": title, "url": media.figure(episode_chart(subject))})
    return shown
