"""Ragged histories on every API, through a strict template. A scripted model answers only if it was shown the cue."""

import base64
import io
import json

import pytest
from PIL import Image

from calls import call
from programs import INGLE, run
from scripted import Step, thinking, write_model
from serving import serve

CUT = '{"path": "a'
SCRIPT = [
    Step("", "No cue came."),
    Step("Cue \ufffd", "Mended."),
    Step('{"cue":1}', "An object."),
    Step("Stop", "Stopping."),
    Step("Hurry", "Hurrying."),
    Step(["invalid_json", "has no result"], "Again."),
    Step("An attachment is left out", "Missing."),
    Step("Think", thinking("Pondering.") + "Thought."),
    Step("<think>Pondering.", "Remembered."),
]


def png():
    Image.effect_noise((64, 64), 64).save(file := io.BytesIO(), "png")
    return file.getvalue()


def data_url(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serve(write_model(tmp_path_factory.mktemp("scripted"), SCRIPT), "-c", 4096) as url:
        yield url


def said(role, content):
    return {"role": role, "content": content}


def post(url, path, body):
    answer = call(url, path, body)
    assert answer.status == 200, answer.text
    return answer.json()


class Chat:
    def call(self, arguments):
        function = {"name": "f", "arguments": arguments}
        return {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]}

    def result(self, content):
        return {"role": "tool", "tool_call_id": "a", "content": content}

    def image(self, file):
        return {"type": "image_url", "image_url": {"url": data_url(file)}}

    def ask(self, url, history):
        return post(url, "/v1/chat/completions", {"messages": history})["choices"][0]["message"]["content"]


class Responses:
    def call(self, arguments):
        return {"type": "function_call", "call_id": "a", "name": "f", "arguments": arguments}

    def result(self, content):
        return {"type": "function_call_output", "call_id": "a", "output": content}

    def image(self, file):
        return {"type": "input_image", "image_url": data_url(file)}

    def ask(self, url, history):
        return post(url, "/v1/responses", {"input": history})["output"][-1]["content"][0]["text"]


class Messages:
    def call(self, arguments):
        return said("assistant", [{"type": "tool_use", "id": "a", "name": "f", "input": arguments}])

    def result(self, content):
        return said("user", [{"type": "tool_result", "tool_use_id": "a", "content": content}])

    def image(self, file):
        return {"type": "image", "source": {"type": "base64", "data": base64.b64encode(file).decode()}}

    def ask(self, url, history):
        return post(url, "/v1/messages", {"messages": history, "max_tokens": 9})["content"][-1]["text"]


GO = said("user", "Go")
HISTORIES = {
    "a lone surrogate in a result": (lambda api: [GO, api.call({}), api.result("Cue \ud83d")], "Mended."),
    "a lone surrogate in arguments": (lambda api: [GO, api.call('{"a": "Cue \\udc00"}'), api.result("")], "Mended."),
    "a result that is an object": (lambda api: [GO, api.call({}), api.result({"cue": 1})], "An object."),
    "a result that is a list of data": (lambda api: [GO, api.call({}), api.result([{"cue": 1}])], "An object."),
    "a result that is null": (lambda api: [said("user", "Stop"), api.call({}), api.result(None)], "Stopping."),
    "the user after a result": (lambda api: [GO, api.call({}), api.result("1"), said("user", "Stop")], "Stopping."),
    "the system after a result": (
        lambda api: [GO, api.call({}), api.result("1"), said("system", "Hurry")],
        "Hurrying.",
    ),
    "no user": (lambda api: [said("system", "Work"), api.call({}), api.result("Stop")], "Stopping."),
    "a result with no call": (lambda api: [api.result("Stop")], "Stopping."),
    "two results of one call": (lambda api: [GO, api.call({}), api.result("1"), api.result("Stop")], "Stopping."),
    "a cut call at the end": (lambda api: [GO, api.call(CUT)], "Again."),
    "a cut call and the user": (lambda api: [GO, api.call(CUT), GO], "Again."),
    "silent turns": (lambda _: [said("user", None), said("assistant", ""), said("user", "Stop")], "Stopping."),
    "an image in a result": (lambda api: [GO, api.call({}), api.result([api.image(png())])], "Missing."),
    "no image in a result": (lambda api: [GO, api.call({}), api.result([api.image(b"<svg/>")])], "Missing."),
    "an earlier image": (lambda api: [said("user", [api.image(png())]), said("assistant", "Oh."), GO], "Missing."),
    "a document in a result": (lambda api: [GO, api.call({}), api.result([{"type": "document"}])], "Missing."),
}


@pytest.mark.parametrize("api", [Chat(), Responses(), Messages()], ids=["chat", "responses", "messages"])
@pytest.mark.parametrize("name", HISTORIES)
def test_the_conversation_goes_on_after(url, api, name):
    history, expected = HISTORIES[name]
    assert api.ask(url, history(api)) == expected


def test_the_work_of_hosted_tools_is_passed_over(url):
    items = [{"type": "web_search_call", "id": "ws_1"}, {"type": "compaction", "encrypted_content": "x"}]
    assert Responses().ask(url, [GO, *items, said("user", "Stop")]) == "Stopping."
    blocks = [{"type": "server_tool_use", "id": "a"}, {"type": "web_search_tool_result", "tool_use_id": "a"}]
    assert Messages().ask(url, [GO, said("assistant", blocks), said("user", "Stop")]) == "Stopping."


def test_a_damaged_image_is_refused_when_it_is_sent_and_left_out_later(tmp_path):
    run(INGLE.parent / "examples/tiny_models", tmp_path)
    api = Chat()
    damaged = [api.image(png()[:200])]
    with serve(tmp_path / "vision") as url:
        assert call(url, "/v1/chat/completions", {"messages": [said("user", damaged)]}).status == 400
        post(url, "/v1/chat/completions", {"messages": [GO, api.call({}), api.result(damaged)], "max_tokens": 1})


def test_reasoning_that_a_client_does_not_show_comes_back_in_an_opaque_field(url):
    asked = said("user", "Think")
    body = {"messages": [asked], "max_tokens": 9, "thinking": {"type": "adaptive", "display": "omitted"}}
    blocks = post(url, "/v1/messages", body)["content"]
    assert "Pondering" not in json.dumps(blocks)
    assert Messages().ask(url, [asked, said("assistant", blocks), GO]) == "Remembered."
    blocks[0]["signature"] = "QW50aHJvcGljJ3Mgb3du"
    assert Messages().ask(url, [asked, said("assistant", blocks), GO]) == "Thought."

    thought, answer = post(url, "/v1/responses", {"input": [asked], "include": ["reasoning.encrypted_content"]})[
        "output"
    ]
    assert Responses().ask(url, [asked, {**thought, "content": None}, answer, GO]) == "Remembered."


def test_reasoning_stays_in_the_text_on_request(url):
    def message(name):
        body = {"messages": [said("user", "Think")], "reasoning_format": name}
        found = post(url, "/v1/chat/completions", body)["choices"][0]["message"]
        return found["content"], found.get("reasoning_content")

    whole = "<think>\nPondering.\n</think>\n\nThought."
    assert [message(name) for name in ["none", "deepseek-legacy"]] == [(whole, None), (whole, "Pondering.")]


def test_claude_codes_billing_header_is_no_part_of_the_prompt(url):
    def count(*system):
        blocks = [{"type": "text", "text": text} for text in system]
        return post(url, "/v1/messages/count_tokens", {"system": blocks, "messages": [GO]})

    assert count("x-anthropic-billing-header: cc_version=2.1.358.79a; cc_entrypoint=cli;", "Work") == count("Work")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages/count_tokens", lambda text: {"system": text, "messages": [GO]}),
        ("/v1/chat/completions/render", lambda text: {"messages": [said("system", text), GO]}),
        ("/v1/responses/render", lambda text: {"instructions": text, "input": [GO]}),
    ],
    ids=["messages", "chat", "responses"],
)
def test_the_billing_header_is_dropped_when_a_gateway_has_joined_it_to_the_system_prompt(url, path, body):
    joined = "x-anthropic-billing-header: cc_version=2.1.358.79a; cc_entrypoint=cli;\nWork"
    assert post(url, path, body(joined)) == post(url, path, body("Work"))


def test_a_tool_that_a_response_loads_is_described_after_the_earlier_prompt(url):
    def prompt(*items):
        body = {"tools": [{"type": "function", "name": "f"}], "input": [GO, api.call({}), api.result("1"), *items]}
        return post(url, "/detokenize", {"tokens": post(url, "/v1/responses/render", body)["token_ids"]})["content"]

    api = Responses()
    tools = [{"type": "function", "name": "f"}, {"type": "function", "name": "g", "description": "Is new."}]
    search = {"type": "tool_search_call", "call_id": "b", "arguments": {}}
    found = {"type": "tool_search_output", "call_id": "b", "tools": tools}
    earlier = prompt().rpartition("<|im_end|>")[0]
    for later in [prompt(search, found, search, found), prompt({"type": "additional_tools", "tools": tools})]:
        assert later.startswith(earlier)
        assert later.count("Is new.") == 1


@pytest.mark.parametrize("how", ["a result", "an addition"])
def test_a_tool_that_a_message_loads_is_described_after_the_cached_prompt(url, how):
    def ask(*later):
        tools = [{"name": "f", "input_schema": {}}]
        tools.append({"name": "g", "description": "Stop", "input_schema": {}, "defer_loading": True})
        history = [said("user", f"Load it by {how}. " * 20), *later]
        return post(url, "/v1/messages", {"tools": tools, "messages": history, "max_tokens": 9})

    api = Messages()
    addition = said("system", [{"type": "tool_addition", "tool": {"type": "tool_reference", "name": "g"}}])
    loading = {
        "a result": [api.result([{"type": "tool_reference", "tool_name": "g"}])],
        "an addition": [api.result("1"), addition],
    }
    first = ask()["usage"]
    second = ask(api.call({}), *loading[how])
    assert second["content"][0]["text"] == "Stopping."
    assert second["usage"]["cache_read_input_tokens"] > first["input_tokens"] + first["cache_read_input_tokens"] - 16
