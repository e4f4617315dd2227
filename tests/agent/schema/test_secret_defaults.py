import json
from typing import Literal

import pydantic
import pytest

from needle import Field
from needle.agent.execution import Executor, invoke
from needle.agent.schema.normalise import normalised_tool
from needle.agent.tools import build_schema
from needle.errors import ToolError
from needle.serve.tools import read_tools
from needle.training.data import read_examples

KEY = "4f9a27c1d8e03b65aa19"


def taking(parameter):
    names = {"KEY": KEY, "Field": Field, "Literal": Literal, "pydantic": pydantic}
    exec(f"def fetch(url: str, {parameter}): return locals()", names)
    return names["fetch"]


@pytest.mark.parametrize(
    "parameter",
    [
        "api_key=KEY",
        "apiKey: str = KEY, /",
        "password='admin'",
        "token: str = Field(KEY)",
        "token: str = pydantic.Field(default_factory=lambda: KEY)",
        "password: pydantic.SecretStr = pydantic.SecretStr(KEY)",
        "auth=('ada', KEY)",
        "key=KEY",
        "headers={'Authorization': 'Bearer ' + KEY}",
        "database=f'postgresql://ada:{KEY}@localhost/shop'",
        "base=f'https://example.org/?api_key={KEY}'",
        "appid='from the environment'",
    ],
)
def test_a_credentials_default_is_neither_shown_nor_offered(parameter, monkeypatch):
    monkeypatch.setenv("WEATHER_API_KEY", "from the environment")
    fetch = taking(parameter)
    assert build_schema(fetch)["parameters"]["properties"] == {"url": {"type": "string"}}
    [(name, value)] = [item for item in invoke(fetch, {"url": "u"}).items() if item[0] != "url"]
    assert value in (KEY, *fetch.__defaults__)
    with pytest.raises(ToolError, match="no such parameter"):
        invoke(fetch, {"url": "u", name: "invented"})


@pytest.mark.parametrize(
    "parameter",
    [
        "password: str",
        "password: str | None = None",
        "password=''",
        "max_tokens=100",
        "key='name'",
        "issue_key='SHOP-1234'",
        "page_token='first'",
        "secret=True",
        "auth: Literal['basic', 'oauth'] = 'basic'",
        "order={'key': 'name'}",
    ],
)
def test_other_parameters_stay(parameter):
    assert len(build_schema(taking(parameter))["parameters"]["properties"]) == 2


def test_open_keywords_do_not_let_the_model_override_it():
    with pytest.raises(ToolError, match="api_key: no such parameter"):
        invoke(taking("api_key=KEY, **more"), {"url": "u", "api_key": "invented"})


class Client(pydantic.BaseModel):
    host: str = "localhost"
    api_key: str = KEY


def test_a_models_field_is_hidden_at_any_depth_and_in_the_result():
    def connect(client: Client): ...

    assert "api_key" not in json.dumps([build_schema(Client), build_schema(connect)])
    outcome = Executor({"Client": Client}).execute({"name": "Client"})
    assert (outcome.returned, outcome.result) == (Client(), {"host": "localhost", "api_key": "***"})


def test_an_error_that_quotes_it_does_not_reach_the_model():
    def fetch(api_key=KEY):
        raise ConnectionError(f"401 for /v1?appid={api_key}")

    assert Executor({"fetch": fetch}).execute({"name": "fetch"}).result == {"error": "401 for /v1?appid=***"}


@pytest.mark.parametrize(
    "properties",
    [
        {"api_key": {"type": "string", "default": KEY}},
        {"password": {"anyOf": [{"type": "string", "default": KEY}, {"type": "null"}]}},
        {"token": {"$ref": "#/$defs/Text"}},
        {"headers": {"type": "object", "default": {"Authorization": f"Bearer {KEY}"}}},
        {"hosts": {"items": {"properties": {"url": {"default": f"postgres://me:{KEY}@db/shop"}}}}},
    ],
)
def test_a_json_schema_loses_a_secret_default_and_keeps_its_parameters(properties):
    ordinary = {"max_tokens": {"type": "integer", "default": 5}}
    parameters = {"properties": properties | ordinary, "$defs": {"Text": {"type": "string", "default": KEY}}}
    tool = {"name": "fetch", "parameters": parameters}
    [row] = read_examples([{"tools": [tool], "query": "Hi", "answers": []}])
    for shown in normalised_tool(tool), *read_tools([tool]), *row.conversation.tools:
        assert KEY not in json.dumps(shown)
        assert list(kept := shown["parameters"]["properties"]) == [*properties, *ordinary]
        assert kept["max_tokens"] == ordinary["max_tokens"]
    assert KEY in json.dumps(tool)
