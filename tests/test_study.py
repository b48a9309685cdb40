"""The commands of docs/study.md, at a tiny budget."""

import csv
import re
import runpy
import shlex
import shutil

import pyarrow.parquet as pq
import pytest

import raywm
from tests.helpers import TESTS
from tests.reports.test_commands import call

STUDY = TESTS.parent / "examples/study"
PAGE = (TESTS.parent / "docs/study.md").read_text()
TINY = {
    "launch": [
        *("workers=0", "seeds=[0, 1]", "stop.env_steps=200", "eval.episodes=1"),
        *("policy.hidden=[8]", "critic.hidden=[8]", "envs=2", "segment_steps=50", "search.population=4"),
    ],
    "report": ["--episodes", 2, "--csv", "scores.csv"],
    "eval": ["--episodes", 2],
}


def test_the_three_commands_compare_algorithms_on_held_out_months(tmp_path, monkeypatch):
    shutil.copytree(STUDY, tmp_path / "examples/study")
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(line) for line in re.findall(r"^raywm (.*)", PAGE, re.MULTILINE)]
    _, _, printed = (call(*command, *TINY[command[0]]) for command in commands)
    run = raywm.open_run("runs/battery")

    rows = {row["algorithm"]: row for row in csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())}
    assert {name: row["seeds"] for name, row in rows.items()} == {"ppo": "2", "sac": "2", "es": "2"}
    tested = sorted(run.evaluate(2, trial=f"c0001-seed{seed}")["mean"] for seed in (0, 1))
    assert [float(rows["sac"][end]) for end in ("test_low", "test_high")] == pytest.approx(tested)
    page = (tmp_path / "battery.html").read_text()
    assert "Test episodes have env.kwargs.months=[6, 12]. Validation episodes have env.kwargs.months=[3, 9]." in page
    assert all(f'alt="{name}, battery/' in page for name in rows)

    assert "Battery with env.kwargs.months=[6, 12]: " in printed
    table = csv.DictReader((STUDY / "prices.csv").read_text().splitlines())
    held_out = ",".join(row["price"] for row in table if row["month"] in ("6", "12"))
    prices = pq.read_table("steps.parquet")["info_price"].to_pylist()
    assert len(prices) == 2 * 72
    assert ",".join(str(int(price)) for price in prices[:72]) in held_out


def test_the_page_shows_the_shipped_experiment():
    assert (STUDY / "battery.yaml").read_text().partition("\n")[2] in PAGE


def test_the_prices_are_those_that_the_script_makes(tmp_path):
    runpy.run_path(shutil.copy(STUDY / "make_prices.py", tmp_path))
    assert (tmp_path / "prices.csv").read_text() == (STUDY / "prices.csv").read_text()
