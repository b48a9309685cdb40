import csv
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from PIL import Image

from raywm import open_run
from raywm.errors import InputError
from raywm.reports.page import report
from raywm.reports.plot import plot
from raywm.runs import locks

RISING = [(100, 1.0), (200, 2.0), (300, 3.0), (400, 4.0)]


@pytest.fixture
def draw(tmp_path):
    """Gives the figure's texts, the CSV's rows, and what was said."""

    def run(*runs, **options):
        said = []
        plot(runs, tmp_path / "new" / "a.svg", csv=tmp_path / "a.csv", say=said.append, **options)
        texts = [each.text for each in ElementTree.parse(tmp_path / "new" / "a.svg").iterfind(".//{*}text")]
        return texts, list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())), " ".join(said)

    return run


def test_seeds_from_several_folders_are_grouped_by_configuration(written, draw):
    texts, rows, _ = draw(
        written("a", {0: RISING}, search={"sigma": 0.1}, workers=2),
        written("b", {1: [(100, 3.0), (400, 9.0)]}, search={"sigma": 0.1}, workers=0),
        written("c", {0: RISING}, search={"sigma": 0.2}),
        written("d", {1: RISING}, search={"sigma": 0.2}),
    )
    assert {"study search.sigma=0.1 (2 seeds)", "study search.sigma=0.2 (2 seeds)", "real steps"} <= set(texts)
    numbers = [[float(row[key]) for key in ("env_steps", "mean", "low", "high", "seeds")] for row in rows[:4]]
    assert numbers == [[100, 2, 1, 3, 2], [200, 3.5, 2, 5, 2], [300, 5, 3, 7, 2], [400, 6.5, 4, 9, 2]]


def test_a_pbt_run_shows_who_copied_whom_and_how_its_settings_moved(written, tmp_path):
    run = written("a", {0: RISING, 1: [(100, 0.0), (400, 9.0)]})
    start = {"env_steps": 0, "donor": None}
    lineages = [
        [start | {"values": {"search.sigma": 0.1, "env.kwargs.token": "FAKE-a"}}],
        [
            start | {"values": {"search.sigma": 0.5, "env.kwargs.token": "FAKE-b"}},
            {"env_steps": 200, "donor": "c0000", "values": {"search.sigma": 0.12, "env.kwargs.token": "FAKE-a"}},
        ],
    ]
    for index, (trial, lineage) in enumerate(zip(open_run(run).trials, lineages, strict=True)):
        record = trial.record()
        record.experiment["seed"] = 0
        trial.write_record(replace(record, configuration=f"c000{index}", donor=lineage[-1]["donor"]))
        trial.update_status(lineage=lineage)
    curves, copies, sigma, _ = plot([run], tmp_path / "a.svg").axes
    assert [text.get_text() for text in curves.get_legend().texts] == ["a c0001 (1 seed)", "a c0000 (1 seed)"]
    assert [(arrow.xyann, arrow.xy) for arrow in copies.texts] == [((200, 0), (200, 1))]
    moves = [line.get_xydata().tolist() for line in sigma.lines]
    assert moves == [[[0, 0.1], [400, 0.1]], [[0, 0.5], [200, 0.12], [400, 0.12]]]
    assert [line.get_color() for line in sigma.lines] == [line.get_color() for line in curves.lines[::-1]]
    assert "FAKE" not in (tmp_path / "a.svg").read_text()
    report([run], tmp_path / "a.html")
    assert "Population-based training" in (tmp_path / "a.html").read_text()


def test_labels_name_runs_or_curves(written, draw):
    runs = [written("a", {0: RISING}), written("b", {1: RISING}), written("c", {0: RISING}, block=2)]
    assert {"x (1 seed)", "y (1 seed)", "lr=1 (1 seed)"} <= set(draw(*runs, labels=["x", "y", "lr=1"])[0])
    assert {"same (2 seeds)", "other (1 seed)"} <= set(draw(*runs, labels=["same", "other"])[0])


def test_baselines_and_log_axes(written, draw):
    run = written("a", {0: RISING})
    (axes,) = plot([run], baseline={"rule": 9}, log="xy").axes
    assert (axes.get_xscale(), axes.get_yscale(), axes.lines[-1].get_ydata()[0]) == ("log", "log", 9)
    assert axes.get_ylim()[1] >= 9
    texts, _, _ = draw(run, baseline=-50, log="y")
    assert {"baseline (-50)", "−10"} <= set(texts)


def test_the_axis_is_one_on_which_a_dream_run_is_a_curve(dreamer, chase, written, draw):
    _, rows, said = draw(dreamer)
    assert len({row["imagined_steps"] for row in rows}) == len(rows) > 1
    assert "the axis is imagined steps" in said
    assert "iteration" in draw(dreamer, chase)[1][0]
    assert "env_steps" in draw(written("b", {0: [*RISING, RISING[-1]]}))[1][0]


def test_returns_from_two_validation_environments_are_not_averaged(written, draw):
    runs = [written(f"r{n}", {n: RISING}, eval={"env": {"kwargs": {"month": n}}}) for n in range(2)]
    _, rows, said = draw(*runs)
    assert {row["seeds"] for row in rows} == {"1"}
    assert "differ in eval.env.kwargs.month" in said


def test_against_time_other_hardware_is_another_curve(written, draw):
    texts, rows, _ = draw(written("a", {0: RISING}, workers=1), written("b", {0: RISING}, workers=8), x="time")
    assert {"a (1 seed)", "b (1 seed)", "wall time (seconds)"} <= set(texts)
    assert [(row["seconds"], row["low"]) for row in rows[:2]] == [("1", ""), ("2", "")]


def test_failed_short_and_empty_seeds_are_flagged(written, draw):
    run = written("a", {0: RISING, 1: RISING[:3], 2: RISING[:2], 3: []}, states={1: "failed", 3: "failed"})
    texts, rows, said = draw(run)
    assert "a (3 of 4 seeds, 2 failed, 1 short)" in texts
    assert [row["seeds"] for row in rows] == ["3", "3", "2", "1"]
    assert "a/seed1 failed at 300 steps" in said
    assert "a/seed3 (failed) has no eval_return" in said


def test_a_repeated_seed_counts_once(written, draw):
    first = written("a", {0: RISING[:2]})
    texts, rows, said = draw(first, first, written("b", {0: RISING}))
    assert "b (1 seed)" in texts
    assert len(rows) == 4
    assert "a/seed0 repeats" in said


def test_any_metric_statistic_and_smoothing(written, draw):
    run = written("a", {seed: [(100, value), (200, float("nan"))] for seed, value in enumerate([1.0, 2.0, 4.0, 99.0])})
    assert [row["iqm"] for row in draw(run, statistic="IQM")[1]] == ["3.0"]
    assert [row["mean"] for row in draw(run, metric="sigma", smooth=3)[1]] == ["0.75", "0.75"]


def test_names_stay_text(written, draw):
    name = '=SUM(1,2) $\\é$ <b> "x"'
    texts, rows, _ = draw(written(name, {0: [(1, -1.0)]}), written("_b", {0: RISING}, block=2), title="$5 or $6")
    assert {f"{name} (1 seed)", "_b (1 seed)", "$5 or $6"} <= set(texts)
    assert (rows[-1]["configuration"], rows[-1]["mean"]) == (f"'{name}", "-1.0")


def test_each_environment_has_its_own_panel(written, draw):
    texts, rows, said = draw(written("a", {0: RISING}), written("b", {0: RISING}, env={"id": "Ant-v5"}))
    assert {"Hopper-v5", "Ant-v5"} <= set(texts)
    assert [row["environment"] for row in rows] == ["Hopper-v5"] * 4 + ["Ant-v5"] * 4
    assert "different environments" in said


def test_one_environment_with_other_arguments_is_pointed_out(written, draw):
    other = {"env": {"id": "Hopper-v5", "kwargs": {"healthy_reward": 0}}, "algorithm": "mppve"}
    assert (
        "differ in env.kwargs.healthy_reward" in draw(written("a", {0: RISING}), written("b", {0: RISING}, **other))[2]
    )


def test_a_method_is_named_without_its_own_settings(written, draw):
    searches = [{"method": "ars", "top": 4}, {"method": "cma", "diagonal": True}]
    texts, _, _ = draw(*(written(f"r{n}", {n: RISING}, search=searches[n % 2]) for n in range(4)))
    assert {"study search.method=ars (2 seeds)", "study search.method=cma (2 seeds)"} <= set(texts)


def test_a_large_search_names_only_its_best(written, draw):
    texts, rows, _ = draw(*(written(f"r{n}", {0: [(1, float(n))]}, block=n) for n in range(13)))
    assert {"r12 (1 seed)", "3 more, with lower final returns"} <= set(texts)
    assert "r2 (1 seed)" not in texts
    assert len(rows) == 13


def test_a_run_still_going(written, draw):
    run = written("a", {0: RISING}, states={0: "running"})
    with locks.acquire(run / "lock"):
        texts, _, said = draw(run)
    assert "a (1 seed, 1 running)" in texts
    assert "still running" in said


def test_the_figure_holds_the_curve_and_shows_in_a_notebook(written, tmp_path):
    figure = plot([written("a", {0: RISING})])
    assert figure.axes[0].lines[0].get_xydata().tolist() == [list(point) for point in RISING]
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_formats(chase, tmp_path):
    for name in ("a.PNG", "a.pdf", "a.csv"):
        plot([chase], tmp_path / name)
    assert Image.open(tmp_path / "a.PNG").format == "PNG"
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    final = (tmp_path / "a.csv").read_text().splitlines()[-1].split(",")
    assert float(final[4]) == pytest.approx(chase.ranking()[0]["score"])


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        ([], {}, "no metrics yet.*raywm status"),
        ([(1, None)], {}, "no validation has finished.*sigma"),
        ([(1, float("nan"))], {}, "NaN or infinite"),
        (RISING, {"metric": "sigam"}, "Did you mean sigma.*eval_return"),
        (RISING, {"x": "wall"}, "steps, time"),
        (RISING, {"statistic": "median"}, "mean, iqm"),
        (RISING, {"labels": ["a", "b"]}, r"each run \(1\) or each curve \(1\), not 2"),
        (RISING, {"baseline": {"rule": "high"}}, "not a finite number"),
        (RISING, {"log": "z"}, "x, y or xy"),
        (RISING, {"out": "a.jpg"}, "End the name in .png"),
        (RISING, {"out": "a/run.json/a.png"}, "cannot write to"),
    ],
)
def test_bad_input(written, tmp_path, monkeypatch, points, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        plot([written("a", {0: points})], **{"out": "a.png"} | options)
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_a_folder_of_runs(written, tmp_path):
    with pytest.raises(InputError, match=r"runs inside it, write .*\*"):
        plot([written("a", {0: RISING}).parent], tmp_path / "a.png")
