"""Namespaces, custom tools and hosted tools on every API, through the official clients and a scripted model."""

import json

import anthropic
import openai
import pytest

from calls import call, events
from scripted import Step, calling, write_model
from serving import serve

PATCH = '*** Begin Patch\n+say("Zoë \\ 😀")\n*** End Patch'
GRAMMAR = 'start: "*** Begin Patch" LF line+ "*** End Patch"\nline: ("+" | "-") /.*/ LF\n%import common.LF'
PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
READ = {"type": "function", "name": "read", "description": "Reads.", "parameters": PATH, "strict": False}
EDIT = {"type": "custom", "name": "edit", "format": {"type": "grammar", "syntax": "lark", "definition": GRAMMAR}}
FILES = {"type": "namespace", "name": "files", "description": "Works on files.", "tools": [READ, EDIT]}
HOSTED = [{"type": "web_search"}, {"type": "image_generation"}, {"type": "tool_search"}]
CHAT_EDIT = {
    "type": "custom",
    "custom": {"name": "edit", "format": {"type": "grammar", "grammar": {"syntax": "lark", "definition": GRAMMAR}}},
}
SCRIPT = [
    Step("Hello", "Hi."),
    Step("Work", calling("files__read", path="a") + calling("files__edit", input=PATCH)),
    Step("Edit", calling("edit", input=PATCH)),
    Step([json.dumps({"input": PATCH}, ensure_ascii=False), "Applied"], "Thanks."),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serve(write_model(tmp_path_factory.mktemp("scripted"), SCRIPT), "-c", 4096) as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, _strict_response_validation=True) as client:
        yield client


def user(text):
    return {"role": "user", "content": text}


def prompt(url, path, **body):
    answer = call(url, f"{path}/render", body)
    assert answer.status == 200, answer.text
    return call(url, "/detokenize", {"tokens": answer.json()["token_ids"]}).json()["content"]


def shown(url, path, **body):
    """The functions in the prompt, by name."""
    listed = prompt(url, path, **body).partition("<|im_start|>")[0].splitlines()
    return {function["name"]: function for function in map(json.loads, listed)}


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_calls_into_a_namespace_and_takes_the_calls_back(client, stream):
    fields = {"model": "any", "tools": [*HOSTED, FILES]}
    reply = client.responses.create(**fields, input="Work", stream=stream)
    if stream:
        told = list(reply)
        reply = told[-1].response
        assert "".join(e.delta for e in told if e.type == "response.custom_tool_call_input.delta") == PATCH
        assert [e.input for e in told if e.type == "response.custom_tool_call_input.done"] == [PATCH]
    read, edit = reply.output
    assert (read.type, read.namespace, read.name, read.arguments) == ("function_call", "files", "read", '{"path": "a"}')
    assert (edit.type, edit.namespace, edit.name, edit.input) == ("custom_tool_call", "files", "edit", PATCH)
    results = [
        {"type": "function_call_output", "call_id": read.call_id, "output": "Text"},
        {"type": "custom_tool_call_output", "call_id": edit.call_id, "output": "Applied"},
    ]
    assert client.responses.create(**fields, input=[user("Work"), read, edit, *results]).output_text == "Thanks."


def test_a_chat_calls_a_custom_tool_and_takes_the_call_back(url, client):
    fields = {"model": "any", "tools": [CHAT_EDIT, *HOSTED], "web_search_options": {"search_context_size": "low"}}
    [choice] = client.chat.completions.create(**fields, messages=[user("Edit")]).choices
    [made] = choice.message.tool_calls
    assert (choice.finish_reason, made.type, made.custom.name, made.custom.input) == (
        "tool_calls",
        "custom",
        "edit",
        PATCH,
    )
    history = [user("Edit"), choice.message, {"role": "tool", "tool_call_id": made.id, "content": "Applied"}]
    assert client.chat.completions.create(**fields, messages=history).choices[0].message.content == "Thanks."

    chunks = events(url, "/v1/chat/completions", {**fields, "messages": [user("Edit")]})
    pieces = [piece for chunk in chunks for piece in chunk["choices"][0]["delta"].get("tool_calls", [])]
    assert (pieces[0]["type"], pieces[0]["custom"]["name"]) == ("custom", "edit")
    assert "".join(piece["custom"]["input"] for piece in pieces) == PATCH


def test_a_chat_and_a_message_keep_the_flat_names_of_a_namespace(url, client):
    reply = client.chat.completions.create(model="any", messages=[user("Work")], tools=[FILES])
    read, edit = reply.choices[0].message.tool_calls
    assert (read.function.name, edit.custom.name, edit.custom.input) == ("files__read", "files__edit", PATCH)
    tools = [{**FILES, "tools": [{"name": "read", "input_schema": PATH}, EDIT]}]
    tools.append({"type": "web_search_20250305", "name": "web_search"})
    with anthropic.Anthropic(base_url=url, api_key="none") as other:
        blocks = other.messages.create(model="any", max_tokens=9, messages=[user("Work")], tools=tools).content
    assert [(b.name, b.input) for b in blocks] == [("files__read", {"path": "a"}), ("files__edit", {"input": PATCH})]


@pytest.mark.parametrize(
    ("syntax", "definition"), [("lark", 'start: "ab" DIGIT ~ 2 LF\n%import common (DIGIT, LF)'), ("regex", r"ab\d\d\n")]
)
def test_a_custom_tools_input_is_held_to_its_grammar(server, syntax, definition):
    tool = {"type": "custom", "name": "code", "format": {"type": "grammar", "syntax": syntax, "definition": definition}}
    body = {"input": "Write a poem.", "tools": [tool], "tool_choice": {"type": "custom", "name": "code"}}
    [item] = call(server, "/v1/responses", {**body, "temperature": 0, "max_output_tokens": 60}).json()["output"]
    assert (item["input"][:2], item["input"][2:4].isdigit(), item["input"][4:]) == ("ab", True, "\n")


def test_the_model_is_shown_each_tool_once_under_a_name_of_its_own(url):
    tools = [{**READ, "name": "files__read"}, FILES, {**FILES, "name": "functions"}, *HOSTED]
    later = {"type": "additional_tools", "role": "developer", "tools": [{**READ, "description": "Reads more."}]}
    functions = shown(url, "/v1/responses", input=[later, user("Hello")], tools=tools)
    assert list(functions) == ["files__read", "files__read_1", "files__edit", "read", "edit"]
    assert functions["read"]["description"] == "Reads more."
    assert "Works on files." in functions["files__read_1"]["description"]
    assert GRAMMAR in functions["edit"]["parameters"]["properties"]["input"]["description"]


def test_a_choice_may_name_a_namespace_or_a_tool_in_one(url):
    def allowed(*references):
        choice = {"type": "allowed_tools", "mode": "auto", "tools": references}
        return list(shown(url, "/v1/responses", input="Hello", tools=[FILES, READ, *HOSTED], tool_choice=choice))

    assert allowed({"type": "function", "name": "read"}, {"type": "web_search"}) == ["read"]
    assert allowed({"type": "function", "name": "read", "namespace": "files"}) == ["files__read"]
    assert allowed({"type": "custom", "name": "edit"}) == ["files__edit"]
    assert allowed({"type": "namespace", "name": "files"}) == ["files__read", "files__edit"]


def test_a_deferred_tool_is_shown_from_when_it_is_loaded_until_it_is_removed(url):
    def count(*later, tools=()):
        deferred = {"name": "read", "input_schema": PATH, "description": "1" * 500, "defer_loading": True}
        body = {"messages": [user("Hello"), *later], "tools": [deferred, *tools]}
        return call(url, "/v1/messages/count_tokens", body).json()["input_tokens"]

    def change(kind):
        return {"role": "system", "content": [{"type": kind, "tool": {"type": "tool_reference", "name": "read"}}]}

    assert count(change("tool_addition"), change("tool_removal")) == count() < 500
    assert count(change("tool_addition")) == count(tools=[{"type": "tool_search_tool_regex", "name": "search"}]) > 500


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"tools": HOSTED, "tool_choice": {"type": "web_search"}}, "tool_choice"),
        ({"tools": HOSTED, "tool_choice": "required"}, "tool_choice"),
        (
            {"tools": [FILES, {**FILES, "name": "b"}], "tool_choice": {"type": "function", "name": "read"}},
            "tool_choice",
        ),
        ({"tools": [READ, READ]}, "tools"),
        ({"tools": [{**READ, "type": "functoin"}]}, "tools[0].type"),
        ({"tools": [{"type": "local_shell"}]}, "tools[0].type"),
        ({"tools": [{**FILES, "tools": [{"type": "custom"}]}]}, "tools[0].tools[0].name"),
        ({"tools": [{**EDIT, "format": {"type": "grammar", "syntax": "ebnf"}}]}, "tools[0].format.syntax"),
    ],
)
def test_a_tool_that_cannot_be_called_is_refused_by_its_field(url, fields, name):
    answer = call(url, "/v1/responses", {"input": "Hello", **fields})
    assert (answer.status, answer.json()["error"]["param"]) == (400, name)
