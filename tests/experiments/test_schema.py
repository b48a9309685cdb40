import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from raywm.errors import InputError
from raywm.experiments.reference import settings_reference
from raywm.experiments.schema import experiment_schema, settings_schemas
from raywm.experiments.shipped import FOLDER
from raywm.runs.loading import load_plan

DOCS = Path(__file__).parents[2] / "docs"
BASE = {"algorithm": "es", "env": {"id": "Hopper-v5"}, "stop": {"env_steps": 1e6}}


@pytest.fixture(scope="module")
def validator():
    Draft7Validator.check_schema(schema := experiment_schema())
    return Draft7Validator(schema)


def test_the_committed_files_are_current(validator):
    schema, page = DOCS / "experiment.schema.json", DOCS / "settings.md"
    assert json.loads(schema.read_text("utf-8")) == validator.schema, f"run: raywm schema --out {schema}"
    assert page.read_text("utf-8") == settings_reference(), f"run: raywm schema --out {page}"


def test_every_setting_is_explained():
    page = settings_reference()
    for name, definition in settings_schemas()[1].items():
        for key, field in definition["properties"].items():
            assert field.get("description"), f"{name}.{key} has no docstring"
            assert re.search(rf"[`.]{key}[`:]", page), f"{name}.{key} is not on the page"


def test_a_shared_setting_stands_once_with_each_default():
    page = settings_reference()
    keys = re.findall(r"^- `(.*?)`", page, re.MULTILINE)
    assert len(keys) == len(set(keys))
    assert "- `batch_size` (mppve, sac, td3: `256`; cem-rl: `100`; ppo: `512`): " in page
    assert "- `search.weight_decay` (`0`; openes: `0.005`): " in page
    assert "- `policy.kind` (es, es-maml, ppo: `mlp`; world-models: `linear`): " in page


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.yaml")), ids=lambda path: path.stem)
def test_accepts_the_shipped_experiments_and_what_a_run_records(validator, path):
    validator.validate(YAML(typ="safe", pure=True).load(path))
    validator.validate(json.loads(json.dumps(load_plan(path).resolved())))


@pytest.mark.parametrize(
    "change",
    [
        {"env": "Hopper-v5", "seeds": [0, 1], "workers": "auto"},
        {"env": {"id": {"grid": ["Hopper-v5", "Ant-v5"]}, "wrappers": ["ClipAction"]}},
        {"search": {"sigma": {"loguniform": [0.01, 0.3]}}, "tune": {"samples": 8, "scheduler": "asha"}},
        {"search": {"method": {"grid": ["ars", "cma"]}, "population": {"choice": [8, 16]}}},
        {"search": {"method": "cma", "diagonal": True}, "policy": {"grid": [{"kind": "linear"}, {"hidden": [8]}]}},
        {"tasks": {"mass": [0.5, 2], "gear": {"leg_joint": [0.5, 1]}}, "stop": {"env_steps": "1_000_000"}},
        {"tasks": {}},
    ],
    ids=str,
)
def test_accepts_what_raywm_accepts(validator, change):
    assert load_plan(BASE | change).first.algorithm == "es"
    validator.validate(BASE | change)


@pytest.mark.parametrize(
    "change",
    [
        {"algorithm": "dqn"},
        {"serach": {}},
        {"adapt": {"steps": 1}},
        {"search": {"sigma": -1}},
        {"search": {"sigma": "wide"}},
        {"search": {"diagonal": True}},
        {"search": {"method": "ars", "diagonal": True}},
        {"search": {"sigma": {"uniform": [0.1]}}},
        {"workers": {"grid": [1, 2]}},
        {"resources": {"threads": {"grid": [1, 2]}}},
        {"seed": 0, "seeds": [1]},
        {"tune": {"scheduler": "hyperband"}},
        {"env": {"kwargs": {}}},
    ],
    ids=str,
)
def test_refuses_what_raywm_refuses(validator, change):
    with pytest.raises(InputError):
        load_plan(BASE | change)
    assert not validator.is_valid(BASE | change)
