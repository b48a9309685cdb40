import csv
import html
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from raywm.errors import InputError
from raywm.reports import page
from raywm.reports.diagnostics import panels
from raywm.reports.episode import episode_chart
from raywm.reports.exhibits import held_out_note
from raywm.reports.groups import read_groups
from raywm.reports.page import report
from raywm.runs.evaluation import open_subject
from tests.helpers import held_out, toy
from tests.reports.conftest import edit

TYPED = '=1+1<img src=x onerror="alert(1)">{{ 7 }}'
OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def made(train, chase, dreamer, tmp_path_factory):
    """One report on several algorithms, environments and a search."""
    env = {"id": "raywm.worlds.navigation:Navigation", "max_steps": 5}
    adapting = train(TYPED, toy(algorithm="es-maml", env=env, adapt={"queries": 2}, stop={"iterations": 2}))
    search = train("search", toy(env=env, search={"population": 4, "sigma": {"grid": [0.01, 0.3]}}))
    folder, said = tmp_path_factory.mktemp("report"), []
    report([chase, dreamer, adapting, search], folder / "a.html", episodes=2, csv=folder / "a.csv", say=said.append)
    return folder / "a.html", said, search


def cells(text):
    rows = re.findall(r"<tr>(.*?)</tr>", text)
    return [[html.unescape(cell) for cell in re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row)] for row in rows]


def test_scores_are_the_runs_own(made, chase):
    rows = {row["configuration"]: row for row in csv.DictReader(made[0].with_suffix(".csv").read_text().splitlines())}
    assert set(rows) == {"chase", "dreamer", f"'{TYPED}", "search search.sigma=0.01", "search search.sigma=0.3"}
    assert float(rows["chase"]["final"]) == pytest.approx(chase.ranking()[0]["score"])
    tests = [held_out(chase, 2, trial=trial.id)["mean"] for trial in chase.trials]
    assert [float(rows["chase"][key]) for key in ("test", "test_low")] == pytest.approx([np.mean(tests), min(tests)])


def test_diagnostics_ranking_and_what_could_not_be_shown(made):
    path, said, search = made
    text = html.unescape(path.read_text())
    for title in (
        "Returns in training",
        "Before and after adaptation",
        "Dream against reality",
        "V's held-out",
        "M's held-out",
    ):
        assert f"<figcaption>{title}" in text
    ranked = [row[1] for row in cells(path.read_text()) if row[0] in ("1", "2")]
    assert ranked == [entry["configuration"] for entry in search.ranking()]
    assert any("different environments" in each for each in said)
    assert re.search(r'<img src="data:image/png[^"]*" alt="es, search/', text)
    assert path.stat().st_size < 10**7


@pytest.mark.parametrize(
    ("own", "titles"),
    [
        (
            {"algorithm": "cem-rl", "learning_starts": 20},
            {"Search width", "Elites that came from gradient steps", "Critic's loss"},
        ),
        (
            {"algorithm": "mppve", "random_steps": 40, "refit_every": 20, "critic_updates": 1, "gamma": 0.5}
            | {"dynamics": {"hidden": [8], "first_batches": 5, "batches": 5}, "rollouts": {"starts": 100}},
            {"Model error, held out", "Value bias", "Exploration"},
        ),
    ],
    ids=["cem-rl", "mppve"],
)
def test_the_learners_diagnostics_follow_their_metrics(launch, own, titles):
    small = {"policy": {"hidden": [8]}, "critic": {"hidden": [8]}, "precision": "fp32", "resources": {"threads": 1}}
    (group,) = read_groups([launch(toy(search=None, stop={"iterations": 6}, **small, **own))], print)
    assert {panel.title for panel in panels([group], group.algorithm, "mean", 1) if panel.lines} >= titles


def test_constant_charts_are_left_out(written):
    (group,) = read_groups([written("a", {0: [(100, 1.0), (200, 5.0)], 1: [(100, 2.0), (200, 3.0)]})], print)
    for number, seed in enumerate(group.seeds):
        seed.columns |= {"level": np.full(2, number + 0.3), "rounded": np.array([0.3, 0.1 * 3]), "mine": np.arange(2.0)}
    drawn = [(panel.title, panel.minor) for panel in panels([group], "es", "mean", 1)]
    assert drawn == [("Search width", False), ("mine", True)]


JUNE = {"env": {"kwargs": {"month": 6, "token": "FAKE"}}}


@pytest.mark.parametrize(
    ("settings", "sentence"),
    [
        ({}, "Test episodes differ from training by their seeds alone"),
        ({"test": {"env": {"id": "Hopper-v5"}}}, "Test episodes differ from training by their seeds alone"),
        ({"eval": JUNE}, "(see test.env). Validation episodes have env.kwargs.month=6, env.kwargs.token=***."),
        ({"test": JUNE}, "have env.kwargs.month=6, env.kwargs.token=***. Validation episodes differ from training by"),
        ({"test": JUNE, "eval": JUNE}, "So do the validation episodes"),
        ({"tasks": {"test": {"gravity": [1, 2]}}}, "Test episodes have tasks from the ranges in tasks.test"),
    ],
)
def test_the_page_says_what_is_held_out(written, settings, sentence):
    run = written("a", {0: [(100, 1.0)]})
    edit(run / "trials/seed0/trial.json", lambda record: record["experiment"].update(settings))
    (group,) = read_groups([run], print)
    assert sentence in held_out_note(group.seeds[0])


def test_an_episode_with_no_picture_is_drawn_from_its_steps(launch, tmp_path):
    run = launch(toy(env={"id": "Pendulum-v1", "max_steps": 6}, stop={"iterations": 1}))
    run.evaluate(1, record=tmp_path / "a.parquet")
    steps = pq.read_table(tmp_path / "a.parquet").to_pydict()
    strips = episode_chart(open_subject(run)).axes
    drawn = {axes.get_title("left"): axes.patches[0].get_data().values.tolist() for axes in strips}
    observations = {f"observation[{index}]": [each[index] for each in steps["observation"]] for index in range(3)}
    assert drawn == observations | {"action": [each[0] for each in steps["action"]], "reward": steps["reward"]}


def test_in_a_browser(made):
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser:
        tab, events, asked = browser.new_page(viewport={"width": 400, "height": 800}), [], []
        for event in ("console", "dialog", "pageerror"):
            tab.on(event, lambda each: events.append(each))
        tab.on("request", lambda each: asked.append(each.url))
        tab.goto(made[0].as_uri())
        sizes = "(all) => Promise.all(all.map((each) => each.play().then(() => [each.videoWidth, each.duration])))"
        assert tab.locator("video").evaluate_all(sizes) == [[256, 2], [256, 2]]
        widths = tab.locator("img").evaluate_all("(all) => all.map((each) => each.naturalWidth)")
        assert len(widths) > 10
        assert min(widths) > 500
        assert tab.get_by_alt_text("A real episode, and the same actions in the model").count() == 1
        assert tab.get_by_role("cell", name=TYPED, exact=True).count() >= 1
        assert tab.evaluate("document.documentElement.scrollWidth") <= 400
    assert events == []
    assert [url for url in asked if not url.startswith("data:")] == [made[0].as_uri()]


def test_settings_time_and_failures(written, tmp_path):
    points = [(100, 1.0), (200, 5.0)]
    runs = [
        written("a", {0: points, 1: points[:1]}, {1: "failed"}, block=1, episodes=3, workers=2),
        written("b", {0: points}, block="<i>", episodes=3, workers=4),
    ]
    report(runs, tmp_path / "a.html")
    rows = cells(text := (tmp_path / "a.html").read_text())
    assert ["a", "es", "2 (1 flagged)", "3 [1, 5]", "–", "150", "1.5 s"] in rows
    assert ["a/seed1", "failed", "1", "–", "100", "1.0 s", "It broke."] in rows
    assert rows[-3:] == [["Configuration", "workers", "block"], ["b", "4", "<i>"], ["a", "2", "1"]]
    assert text.count("rollouts 75%") == text.count("other 25%") == 2


def test_a_full_page_drops_extras_and_says_so(written, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MEDIA_BYTES", 70_000)
    report([written("a", {0: [(100, 1.0), (200, 5.0)]})], tmp_path / "a.html", say=(said := []).append)
    assert "Return against real steps" in (text := (tmp_path / "a.html").read_text())
    assert len(text) < 80_000
    assert "under 10 MB" in said[0]


def test_no_metrics_yet(written, tmp_path):
    with pytest.raises(InputError, match="no metrics yet"):
        report([written("a", {0: []})], tmp_path / "a.html")
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
