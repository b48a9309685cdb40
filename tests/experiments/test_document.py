import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raywm.errors import InputError
from raywm.experiments.document import MAX_BYTES, parse_override, read_document
from raywm.experiments.yaml_text import write_yaml
from raywm.runs.loading import load_plan

CLEAN = """\
# Café: a clean file
algorithm: es
env:
  id: Pendulum-v1
  kwargs:
    g: 9.5
stop:
  env_steps: 1000000
policy: {kind: mlp, hidden: [16, 8]}
search:
  method: ars
  sigma: 0.001
"""
AS_JSON = {
    "algorithm": "es",
    "env": {"id": "Pendulum-v1", "kwargs": {"g": 9.5}},
    "stop": {"env_steps": 1e6},
    "policy": {"kind": "mlp", "hidden": [16, 8]},
    "search": {"method": "ars", "sigma": 1e-3},
}


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "mes expériences" / "première idée.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


SAME = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
    "latin-1 comment": CLEAN.encode("latin-1"),
    "json": json.dumps(AS_JSON),
    "compact json": json.dumps(AS_JSON, separators=(",", ":")),
    "json with tabs and a schema": json.dumps({"$schema": "experiment.schema.json"} | AS_JSON, indent="\t"),
    "exponents": CLEAN.replace("1000000", "1e6").replace("0.001", "1e-3"),
    "capital exponent": CLEAN.replace("1000000", "1.0E+6"),
    "underscores": CLEAN.replace("1000000", "1_000_000"),
    "case of keys": CLEAN.replace("sigma", "Sigma").replace("stop", "STOP").replace("env_steps", "Env-Steps"),
    "case of names": CLEAN.replace(": es", ": ES").replace("ars", "ARS").replace("mlp", "MLP"),
    "tab after the colon": CLEAN.replace("sigma: ", "sigma:\t").replace("ars\n", "ars\t# tried\n"),
    "no-break spaces": CLEAN.replace("  ", "\xa0\xa0").replace("sigma: ", "sigma:\u202f"),
    "zero-width space": CLEAN.replace("9.5", "9.5\u200b"),
    "markers and blank lines": "\n---\n" + CLEAN.replace("\n", "  \n\t\n") + "...",
    "no space in a list": CLEAN.replace("16, 8", "16,8"),
    "quoted number": CLEAN.replace("0.001", '"0.001"'),
}


@pytest.mark.parametrize("form", SAME)
def test_gives_the_clean_files_result(save, form):
    clean = load_plan(save(CLEAN)).first
    assert (clean.stop.env_steps, clean.search.sigma, clean.env.kwargs) == (10**6, 0.001, {"g": 9.5})
    assert load_plan(save(SAME[form])).first == clean


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("  sigma", "\tsigma", 12, "a tab indents"),
        ("0.001", "0,001", 12, "decimal comma"),
        ("9.5", "9,5", 6, "decimal comma"),
        ("1000000", "1,000,000", 8, "ambiguous"),
        ("1000000", "1 000 000", 8, "ambiguous"),
        ("1000000", "1.000.000", 8, "ambiguous"),
        ("1000000", "10.000", 8, "Write 10000 or 10"),
        ("1000000", '"10.000"', 8, "Write 10000 or 10"),
        ("1000000", "010", 8, "ambiguous"),
        ("1000000", "1M", 8, "integer"),
        ("1000000", "true", 8, "not a switch"),
        ("0.001", "", 12, "has no value"),
        ("0.001", ".nan", 12, "finite"),
        ("0.001", "{uniform: [0,01, 0,3]}", 12, "decimal commas"),
        ("kind: mlp,", "kind:mlp,", 9, "a colon and a space"),
        ("kind: mlp,", "kind: ,", 9, "has no value"),
        ("  env_steps: 1000000", "  {minutes: 0,5}", 8, "comma in its number"),
        ("sigma", "sigam", 12, "Did you mean sigma"),
        ("  sigma", "  Method: cma\n  sigma", 12, "given twice"),
        ("[16, 8]", "[16, 8", 9, "not valid YAML"),
        ("9.5", "no", 6, "true or false"),
        ("9.5", "None", 6, "Write null"),
        ("9.5", "9.5,", 6, "the value alone"),
        ("9.5", "9.5# light", 6, "the value alone"),
        ("9.5", "10%", 6, "a plain number"),
        ("9.5", "(1, 2)", 6, "[list]"),
        ("9.5", "“low”", 6, "typographic quotes"),
        ("9.5", "!!str 9.5", 6, "tag !!str"),
        ("9.5", "!!python/object/apply:os.getcwd []", 6, "not supported"),
        ("algorithm", "```yaml\nalgorithm", 2, "Remove the line"),
        ("    g:", "    // g:", 6, "comments start with #"),
        ("search:", "---\nsearch:", 10, "not valid YAML"),
    ],
)
def test_names_the_line_and_the_cause(save, old, new, line, cause):
    with pytest.raises(InputError) as caught:
        load_plan(path := save(CLEAN.replace(old, new)))
    assert str(caught.value).startswith(f"{path}:{line}:")
    assert cause in str(caught.value)


def test_kwargs_keep_their_case_and_their_text(save):
    text = (
        'env: {kwargs: {Map-Name: 4x4, a: "no", b: "1e3", c: 1e3, d: -.inf, e: "\\ud83d\\ude00", f: TRUE, g: "1.000"}}'
    )
    expected = {"Map-Name": "4x4", "a": "no", "b": "1e3", "c": 1000.0, "d": -float("inf"), "e": "😀", "f": True}
    assert read_document(save(text)).values["env"]["kwargs"] == expected | {"g": "1.000"}


def test_a_float_in_kwargs_stays_a_float(save):
    text = CLEAN.replace("g: 9.5", "{force: 1e3, deep: {list: [2E+2, 3]}}")
    kwargs = load_plan(save(text), ["env.kwargs.more=1e6"]).first.env.dump()["kwargs"]
    assert json.dumps(kwargs) == '{"force": 1000.0, "deep": {"list": [200.0, 3]}, "more": 1000000.0}'


def test_numbers_in_search_spaces(save):
    plan = load_plan(save(CLEAN.replace("0.001", "{grid: [1e-3, 1E-2]}").replace("1000000", "{grid: [1e6, 2_000]}")))
    assert {key: space.values for key, space in plan.spaces.items()} == {
        "stop.env_steps": [10**6, 2000],
        "search.sigma": [0.001, 0.01],
    }


def test_anchors_and_merges(save):
    values = read_document(save("a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}")).values
    assert values["b"] == {"p": 1, "q": 3}


BOMB = "a0: &a0 [0]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}*a{n}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "key: value"),
        ("- es\n- ars", "key: value"),
        ("env: {id: Café}".encode("latin-1"), "not UTF-8"),
        ("a: 1\nb: \0", ":2: not valid YAML"),
        ("#" * (MAX_BYTES + 1), "256 KiB"),
        ("a: " + "[" * 5000, "32 levels"),
        ("a: &a [*a]", "32 levels"),
        (BOMB, "100,000 values"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_limits_and_other_files(save, content, cause):
    with pytest.raises(InputError, match=cause):
        read_document(save(content))


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("Search.Sigma=1e-3", "search.sigma", 0.001),
        ("stop.env-steps=1_000_000", "stop.env_steps", 10**6),
        ("stop.reward=null", "stop.reward", None),
        ("env.kwargs.Low=-.5", "env.kwargs.Low", -0.5),
        ("seeds=[0,1,2]", "seeds", [0, 1, 2]),
        ("search.sigma={grid: [0.1, 0.2]}", "search.sigma", {"grid": [0.1, 0.2]}),
        ("policy.init=~/mes essais/run #2", "policy.init", "~/mes essais/run #2"),
        ("env.id=my_env.py:Maze", "env.id", "my_env.py:Maze"),
    ],
)
def test_overrides(text, key, value):
    assert parse_override(text) == (key, value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("sigma", "key=value"), ("seed=", "no value"), ("search.sigma=0,05", "decimal comma"), ("a..b=1", "key=value")],
)
def test_bad_overrides(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_override(text)


def test_an_override_adds_to_the_stop_and_is_blamed_for_its_own_faults(save):
    stop = load_plan(save(CLEAN), ["stop.minutes=5"]).first.stop
    assert (stop.env_steps, stop.minutes) == (10**6, 5)
    assert load_plan(save(CLEAN), ["stop.minutes=5", "stop.env_steps=null"]).first.stop.env_steps is None
    with pytest.raises(InputError, match=r"^search\.sigma=-1: search\.sigma: should be greater"):
        load_plan(save(CLEAN), ["search.sigma=-1"])


def test_files_beside_an_experiment_with_accents_and_spaces_in_its_path(save):
    path = save(CLEAN.replace("Pendulum-v1", "mon décor.py:make"))
    path.with_name("mon décor.py").write_text("import gymnasium\nmake = lambda g: gymnasium.make('Pendulum-v1', g=g)")
    described, _ = load_plan(path).check()
    assert described.inputs == 3


LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False) | st.text()


@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3), max_leaves=6))
def test_what_a_run_records_is_read_back_unchanged(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "recorded.yaml"
    write_yaml(path, values := {"env": {"kwargs": {"Value": value}}}, "A comment.")
    assert read_document(path).values == values


@given(st.text(" \n\t:-,[]{}&*!#'\"<?%|ab01.e", max_size=25))
def test_any_text_is_read_or_refused_with_a_line(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "typed.yaml").write_text(text)
    try:
        assert isinstance(read_document(path).values, dict)
    except InputError as error:
        assert str(error).startswith(f"{path}:")
