"""Each framework's example in the manual, as it is written there, against a scripted model."""

import ast
import json
import re
from pathlib import Path

import pytest

from algochat import peer_tools
from tests.minds.providers import Use, serve_models

PAGE = (Path(__file__).parents[2] / "docs/tools.md").read_text()
SCRIPT = [Use("builder__build", {"target": target}) for target in ("db", "web")]


async def run_example(framework, agent, model):
    [code] = re.findall(rf"With {framework}.*?:\n\n```py\n(.*?)```", PAGE, re.S)
    names = {"agent": agent, "model": model, "peer_tools": peer_tools}
    await eval(compile(code, framework, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    return names


def check(builder, answer, returned):
    refused, done = map(json.loads, returned)
    assert (refused["state"], refused["error"]["code"]) == ("refused", "out_of_scope")
    assert (done["result"]["target"], done["result"]["log"]["text"]) == ("web", "ok")
    assert (builder.built, answer) == (["web"], "It is built.")


@pytest.mark.parametrize(
    ("framework", "model"), [("pydantic-ai", "openai:scripted"), ("the OpenAI Agents", "scripted")]
)
async def test_over_http(framework, model, alice, builder, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    async with serve_models(monkeypatch) as provider:
        provider.script(*SCRIPT, "It is built.")
        names = await run_example(framework, alice, model)
    assert provider.requests[0].tools == ["builder__build", "builder_job"]
    returned = [request.turns[-1][1] for request in provider.requests[1:]]
    check(builder, names["answer"], returned)


async def run_langchain(agent, script, monkeypatch):
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.utils.function_calling import convert_to_openai_tool

    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    offered = {}

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            offered.update({t.name: convert_to_openai_tool(t)["function"] for t in tools})
            return self

    calls = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": str(number)}])
        for number, (name, arguments) in enumerate(script)
    ]
    model = Scripted(messages=iter([*calls, "It is built."]))
    return await run_example("LangChain", agent, model), offered


async def test_langchain(alice, builder, monkeypatch):
    names, offered = await run_langchain(alice, SCRIPT, monkeypatch)
    assert offered["builder__build"]["parameters"]["required"] == ["target"]
    returned = [said.content for said in names["run"]["messages"] if said.type == "tool"]
    check(builder, names["answer"], returned)


@pytest.mark.parametrize("name", ["config", "run_manager", "self"])
async def test_langchain_takes_no_argument_for_its_own(name, alice, builder, monkeypatch):
    builder.trust(alice.address)
    schema = {"properties": {name: {"type": "string"}}}
    builder.add_task("echo", schema, lambda arguments: arguments, contacts=True)
    names, _ = await run_langchain(alice, [Use("builder__echo", {name: "mine"})], monkeypatch)
    assert json.loads(names["run"]["messages"][-2].content)["result"] == {name: "mine"}
