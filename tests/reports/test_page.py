import csv
import html
import re
import shutil

import numpy as np
import pytest

from raywm.errors import InputError
from raywm.reports import page
from raywm.reports.diagnostics import panels
from raywm.reports.groups import read_groups
from raywm.reports.page import report
from tests.helpers import held_out, toy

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
        "Search width",
        "Before and after adaptation",
        "Dream against reality",
        "V's held-out",
        "M's held-out",
    ):
        assert f"<figcaption>{title}" in text
    ranked = [row[1] for row in cells(path.read_text()) if row[0] in ("1", "2")]
    assert ranked == [entry["configuration"] for entry in search.ranking()]
    assert any("different environments" in each for each in said)
    assert "No clip of search/" in text
    assert path.stat().st_size < 10**7


@pytest.mark.parametrize(
    ("own", "titles"),
    [
        (
            {"algorithm": "cem-rl", "learning_starts": 20},
            {"Search width", "Elites that came from gradient steps", "critic_loss"},
        ),
        (
            {"algorithm": "mppve", "random_steps": 40, "refit_every": 20, "critic_updates": 1, "gamma": 0.5}
            | {"dynamics": {"hidden": [8], "first_batches": 5, "batches": 5}, "rollouts": {"starts": 100}},
            {"Model error, held out", "Value bias", "entropy"},
        ),
    ],
    ids=["cem-rl", "mppve"],
)
def test_the_learners_diagnostics_follow_their_metrics(launch, own, titles):
    small = {"policy": {"hidden": [8]}, "critic": {"hidden": [8]}, "precision": "fp32", "resources": {"threads": 1}}
    (group,) = read_groups([launch(toy(search=None, stop={"iterations": 3}, **small, **own))], print)
    assert {panel.title for panel in panels([(group, "black")], "mean", 1) if panel.lines} >= titles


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
        assert tab.get_by_alt_text("Real, reconstructed and dreamt frames").count() == 1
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
