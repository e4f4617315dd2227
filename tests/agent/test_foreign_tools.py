"""The stand-ins have the attributes and the behaviour of langchain-core 1.9 and smolagents 1.26."""

from typing import Any, ClassVar

import pydantic
import pytest

import needle
from needle.agent.catalogue import build_catalogue
from needle.agent.execution import Executor
from needle.errors import ToolError


class Query(pydantic.BaseModel):
    city: str
    api_key: str = "k-4f9a27c1d8"


class LangChainTool(pydantic.BaseModel):
    name: str = "weather"
    description: str = "Get the weather."
    args_schema: Any = Query

    @property
    def tool_call_schema(self):
        return self.args_schema

    def get_input_schema(self):
        return self.args_schema

    def invoke(self, arguments):
        return f"Sunny in {arguments['city']}"


class AsyncLangChainTool(LangChainTool):
    def invoke(self, arguments):
        raise NotImplementedError

    async def _arun(self, city):
        return f"Sunny in {city}"

    async def ainvoke(self, arguments):
        return await self._arun(**arguments)


class InjectedLangChainTool(LangChainTool):
    def get_input_schema(self):
        return pydantic.create_model("Whole", __base__=Query, user_id=(int, ...))


class SmolagentsTool:
    name, description = "weather", "Get the weather."
    inputs: ClassVar = {"city": {"type": "string"}, "api_key": {"type": "string", "nullable": True}}

    def forward(self, city, api_key="k-4f9a27c1d8"):
        return f"Sunny in {city}"

    def __call__(self, *args, sanitize_inputs_outputs=False, **kwargs):
        return self.forward(*args, **kwargs)

    def to_tool_calling_prompt(self): ...


class UnknownTool:
    metadata = "weather(city)"

    def __call__(self, *args, **kwargs): ...


@pytest.mark.parametrize(
    "tool",
    [
        LangChainTool(),
        LangChainTool(args_schema=Query.model_json_schema()),
        AsyncLangChainTool(),
        SmolagentsTool(),
    ],
)
def test_a_librarys_tool_has_its_own_parameters_and_runs(tool):
    for tools, name in (tool, "weather"), ({"sky": tool}, "sky"), ([needle.tool(tool, name="sky")], "sky"):
        catalogue = build_catalogue(tools)
        [schema] = catalogue.schemas
        assert (schema["name"], schema["description"]) == (name, "Get the weather.")
        assert [*schema["parameters"]["properties"]] == schema["parameters"]["required"] == ["city"]
        call = {"name": name, "arguments": {"city": "Oslo"}}
        assert Executor(catalogue.functions).execute(call).result == "Sunny in Oslo"


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        (LangChainTool, r"pass LangChainTool\(\)"),
        (SmolagentsTool, r"pass SmolagentsTool\(\)"),
        (InjectedLangChainTool(), "inject its argument 'user_id'"),
        (UnknownTool(), "cannot read the parameters of this UnknownTool"),
    ],
)
def test_one_that_could_not_work_is_refused_when_the_agent_is_built(tool, cause):
    with pytest.raises(ToolError, match=cause):
        needle.Needle([tool])
