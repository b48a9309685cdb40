import json
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raywm.secrets import Secrets, is_masked, masked


@pytest.mark.parametrize(
    "kwargs",
    [
        {"password": "fake"},
        {"db": {"userPassword": "fake"}},
        {"APIKEY": "fake"},
        {"HF_TOKEN": "fake"},
        {"auth": ["me", "fake"]},
        {"credentials": {"value": {"!tuple": ["fake"]}}},
        {"headers": {"Authorization": "Basic fake"}},
        {"headers": [["X-Api-Key", "fake"]]},
        {"headers": ["Authorization: Bearer fake"]},
        {"variables": [{"name": "GRID_TOKEN", "value": "fake"}]},
        {"arguments": ["--password", "fake"]},
        {"command": "simulate --token=fake"},
        {"url": "https://me:fake@sim.invalid/v1"},
        {"url": "https://fake@sim.invalid"},
        {"url": "redis://:a@b/fake@sim.invalid"},
        {"url": "https://sim.invalid/v1?level=1&sig=fake"},
        {"url": "https://sim.invalid/hooks/B024fakeX91Qz"},
        {"database": "me:fake@sim.invalid"},
        {"database": "Server=sim;Pwd=fake;"},
        {"servers": {"https://a:fake@sim.invalid": 1, "https://b:fake@sim.invalid": 2}},
        {"anything": "sk-9fake3Xq81LmZ"},
        {"anything": "fake!7#q"},
        {"pin": 9876},
    ],
)
def test_a_credential_is_hidden_and_the_rest_is_kept(kwargs):
    shown = masked({"env": {"wrappers": [{"id": "Mine", "kwargs": kwargs | {"level": "easy"}}]}})
    assert is_masked(shown)
    assert "fake" not in json.dumps(shown)
    assert "9876" not in json.dumps(shown)
    assert shown["env"]["wrappers"][0]["kwargs"]["level"] == "easy"


def test_ordinary_settings_stay_as_they_are():
    kwargs = {"map_name": "8x8", "encoder": "resnet18", "data": "data/prices.csv", "token_width": 4096, "pin": True}
    kwargs |= {"token": "${env:GRID_TOKEN}", "filter_keys": ["goal"], "author": "Ada", "url": "https://sim.invalid/v1"}
    settings = {"env": {"id": "FrozenLake8x8-v1", "kwargs": kwargs}, "frames": {"key": "screen"}}
    assert masked(settings) == settings


@given(st.text(string.ascii_letters + string.digits + string.punctuation, max_size=20))
def test_a_message_that_quotes_a_password_loses_it(tail):
    password = f"fake{tail}"
    secrets = Secrets({"env.kwargs.password": password})
    assert secrets.scrub(f"refused {password} twice") == "refused *** twice"
    assert "fake" not in secrets.scrub(repr(ValueError(password)))


def test_a_message_loses_a_part_of_a_credential_too():
    secrets = Secrets({"kwargs": {"url": "https://me:fakeone@sim.invalid", "auth": "Bearer faketwo"}})
    assert secrets.scrub("no fakeone, no faketwo, no ftp://a:b@c") == "no ***, no ***, no ftp://***@c"
