"""The OpenAI routes, through the official client, which here also checks every reply against its own types."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import pydantic
import pytest
from openai import APIError, BadRequestError, OpenAI, Stream
from openai.types import Completion
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from tokenizers import Tokenizer

from programs import GRANITE, SMOL, download
from serving import serve

GREEDY = {"model": "any", "temperature": 0}
QUESTION = "What is the capital of France?"
ASKED = [{"role": "user", "content": QUESTION}]
COUNTING = "1, 2, 3, 4,"
WEATHER = {
    "name": "get_weather",
    "description": "Gives the current weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Paris", "Oslo"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}
CHAT_TOOLS = [{"type": "function", "function": WEATHER}]
RESPONSE_TOOLS = [{"type": "function", **WEATHER}]

# SmolLM2 was not trained to think, but it follows these examples.
THINKING_TEMPLATE = (
    "{% for country, city in [('Italy', 'Rome'), ('Peru', 'Lima'), ('Japan', 'Tokyo')] %}"
    "What is the capital of {{ country }}?\n<think>I know {{ country }}.</think>{{ city }}.<|im_end|>\n{% endfor %}"
    "{{ messages[-1].content }}\n<think>{% if enable_thinking is false %}</think>{% endif %}"
)

# The client calls text completions deprecated, but evaluation harnesses rely on them.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Oslo"]
    is_large: bool


def connect(url: str, is_strict: bool = True) -> OpenAI:
    return OpenAI(base_url=url, api_key="none", max_retries=0, _strict_response_validation=is_strict)


@pytest.fixture(scope="module")
def client(server: str) -> Iterator[OpenAI]:
    with connect(f"{server}/v1") as client:
        yield client


@pytest.fixture(scope="module")
def lenient(server: str) -> Iterator[OpenAI]:
    """The client's types forbid the nulls that the specification has for an unfinished or unscored text completion."""
    with connect(f"{server}/v1", is_strict=False) as client:
        yield client


@pytest.fixture(scope="module")
def tokenizer() -> Tokenizer:
    return Tokenizer.from_file(str(download(SMOL) / "tokenizer.json"))


def chat(client: OpenAI, messages: list[object] = ASKED, **fields: object) -> ChatCompletion | Stream:
    return client.chat.completions.create(**{**GREEDY, "messages": messages, "max_completion_tokens": 12, **fields})


def complete(client: OpenAI, prompt: object = COUNTING, **fields: object) -> Completion | Stream:
    return client.completions.create(**{**GREEDY, "prompt": prompt, "max_tokens": 6, **fields})


def respond(client: OpenAI, **fields: object) -> Response | Stream:
    return client.responses.create(**{**GREEDY, "input": QUESTION, "max_output_tokens": 40, **fields})


def test_the_listed_model_answers_under_its_name_with_and_without_the_prefix(server: str, client: OpenAI) -> None:
    (model,) = client.models.list().data
    with connect(server) as bare:
        assert bare.models.list().data == [model]
        replies = [call(caller, model=model.id) for call in [chat, respond] for caller in [client, bare]]
    assert {reply.model for reply in [*replies, complete(client, model=model.id)]} == {model.id}


def test_a_chat_is_answered_and_counted_and_its_prefix_is_cached(client: OpenAI) -> None:
    messages = [{"role": "developer", "content": "You answer in one short sentence. " * 12}, *ASKED]
    first, second = chat(client, messages, max_completion_tokens=40), chat(client, messages, max_completion_tokens=2)
    assert "Paris" in first.choices[0].message.content
    assert [reply.choices[0].finish_reason for reply in [first, second]] == ["stop", "length"]
    usage = second.usage
    assert (usage.completion_tokens, usage.total_tokens) == (2, usage.prompt_tokens + 2)
    assert first.usage.prompt_tokens_details.cached_tokens < 16 < usage.prompt_tokens_details.cached_tokens
    assert second.timings["cache_n"] + second.timings["prompt_n"] == usage.prompt_tokens


def test_streamed_choices_join_to_the_unstreamed_ones_and_usage_comes_last(client: OpenAI) -> None:
    fields = {"model": "any", "messages": ASKED, "max_tokens": 8, "n": 3, "seed": 7, "temperature": 2}
    fields |= {"logprobs": True, "top_logprobs": 2}
    whole = client.chat.completions.create(**fields)
    with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as stream:
        *chunks, last = [event.chunk for event in stream if event.type == "chunk"]
        joined = stream.current_completion_snapshot
    for ours, theirs in zip(joined.choices, whole.choices, strict=True):
        assert (ours.message.content, ours.finish_reason) == (theirs.message.content, theirs.finish_reason)
        assert ours.logprobs.content == theirs.logprobs.content
    assert len({choice.message.content for choice in whole.choices}) > 1
    assert all(chunk.usage is None and len(chunk.choices) == 1 for chunk in chunks)
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert whole.usage.prompt_tokens == chat(client, max_completion_tokens=1).usage.prompt_tokens


def test_a_stream_without_usage_ends_with_its_reason_and_then_the_marker(client: OpenAI) -> None:
    create = client.chat.completions.with_streaming_response.create
    with create(**GREEDY, messages=ASKED, max_tokens=2, stream=True) as response:
        *_, last, marker = [line.removeprefix("data: ") for line in response.iter_lines() if line]
    assert (json.loads(last)["choices"][0]["finish_reason"], marker) == ("length", "[DONE]")
    assert json.loads(last)["timings"]["predicted_n"] == 2


def test_chat_log_probabilities_spell_the_text_and_rank_the_greedy_token_first(client: OpenAI) -> None:
    (choice,) = chat(client, logprobs=True, top_logprobs=3, max_completion_tokens=40).choices
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content).decode() == choice.message.content
    for entry in choice.logprobs.content:
        assert (entry.top_logprobs[0].token, len(entry.top_logprobs)) == (entry.token, 3)
        assert sum(math.exp(other.logprob) for other in entry.top_logprobs) <= 1.0001


@pytest.mark.parametrize(("stop", "text", "reason"), [(", 7", " 5, 6", "stop"), ([", 9", "6, x"], " 5, 6,", "length")])
def test_a_stop_string_is_cut_and_a_false_start_is_sent(
    lenient: OpenAI, stop: str | list[str], text: str, reason: str
) -> None:
    fields = {"stop": stop, "max_tokens": 12 if reason == "stop" else 6}
    (choice,) = complete(lenient, **fields).choices
    pieces = [chunk.choices[0] for chunk in complete(lenient, **fields, stream=True)]
    assert (choice.text, choice.finish_reason) == (text, reason)
    assert ("".join(piece.text for piece in pieces), pieces[-1].finish_reason) == (text, reason)


def test_a_reply_cut_inside_a_character_is_the_same_streamed_or_not(client: OpenAI) -> None:
    fields = {"max_completion_tokens": 1, "logprobs": True, "extra_body": {"grammar": 'root ::= "\U00013000"'}}
    (choice,) = chat(client, **fields).choices
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chat(client, **fields, stream=True))
    assert choice.message.content == streamed == "\N{REPLACEMENT CHARACTER}"
    assert "\U00013000".encode().startswith(bytes(choice.logprobs.content[0].bytes))


def test_prompts_may_be_texts_or_tokens_one_or_several(client: OpenAI, tokenizer: Tokenizer) -> None:
    prompts = [COUNTING, "The capital of France is"]
    tokens = [tokenizer.encode(prompt).ids for prompt in prompts]
    alone = [complete(client, prompt).choices[0].text for prompt in prompts]
    assert complete(client, tokens[0]).choices[0].text == alone[0] != alone[1]
    for several in [prompts, tokens]:
        reply = complete(client, several, n=2)
        assert [(choice.index, choice.text) for choice in reply.choices] == [(i, alone[i // 2]) for i in range(4)]
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (sum(map(len, tokens)), 24)


def test_echo_scores_a_prompt_exactly_as_generating_it_did(lenient: OpenAI, tokenizer: Tokenizer) -> None:
    start = "Café \U0001f950: 1, 2,"
    (generated,) = complete(lenient, start, logprobs=2).choices
    text = start + generated.text
    for prompt in [text, tokenizer.encode(text).ids]:
        reply = complete(lenient, prompt, echo=True, logprobs=2, max_tokens=0)
        (echoed,) = reply.choices
        scores = echoed.logprobs
        assert (echoed.text, reply.usage.completion_tokens) == (text, 0)
        assert len(scores.tokens) == len(scores.token_logprobs) == len(tokenizer.encode(text).ids)
        assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
        assert scores.token_logprobs[-6:] == generated.logprobs.token_logprobs
        assert scores.top_logprobs[-6:] == generated.logprobs.top_logprobs
        assert scores.text_offset == [start for start, _ in tokenizer.encode(text).offsets]
        assert scores.text_offset[-6:] == generated.logprobs.text_offset
        for token, score, top in zip(
            scores.tokens[1:], scores.token_logprobs[1:], scores.top_logprobs[1:], strict=True
        ):
            assert top[token] == score


def test_an_opening_token_that_the_prompt_does_not_spell_takes_no_room(lenient: OpenAI) -> None:
    (choice,) = complete(lenient, "", echo=True, logprobs=0, max_tokens=1).choices
    assert (choice.logprobs.tokens[1:], choice.logprobs.text_offset) == ([choice.text], [0, 0])


def test_a_streamed_echo_joins_to_the_unstreamed_one(lenient: OpenAI) -> None:
    fields = {"echo": True, "logprobs": 1}
    (whole,) = complete(lenient, **fields).choices
    *chunks, last = complete(lenient, **fields, stream=True, stream_options={"include_usage": True})
    pieces = [chunk.choices[0] for chunk in chunks]
    assert "".join(piece.text for piece in pieces) == whole.text == f"{COUNTING} 5, 6,"
    for name in ["tokens", "token_logprobs", "top_logprobs", "text_offset"]:
        assert [entry for piece in pieces for entry in getattr(piece.logprobs, name)] == getattr(whole.logprobs, name)
    assert (last.choices, last.usage.completion_tokens) == ([], 6)


def test_structured_replies_parse(client: OpenAI) -> None:
    parsed = client.chat.completions.parse(**GREEDY, messages=ASKED, response_format=Capital, max_tokens=60)
    assert parsed.choices[0].message.parsed.city == "Paris"
    with client.responses.stream(**GREEDY, input=QUESTION, text_format=Capital, max_output_tokens=60) as stream:
        assert stream.get_final_response().output_parsed == parsed.choices[0].message.parsed
    assert chat(client, response_format={"type": "json_object"}).choices[0].message.content.startswith("{")


def test_a_schema_that_is_not_strict_is_relaxed_and_its_reply_checked(client: OpenAI) -> None:
    def ask(second: int, *, strict: bool, stream: bool = False) -> ChatCompletion:
        schema = {"const": [1, second], "uniqueItems": True}
        shape = {"type": "json_schema", "json_schema": {"name": "set", "schema": schema, "strict": strict}}
        return client.chat.completions.create(**GREEDY, messages=ASKED, response_format=shape, stream=stream)

    assert json.loads(ask(2, strict=False).choices[0].message.content) == [1, 2]
    with pytest.raises(BadRequestError, match=r"non-unique elements .* It was: \["):
        ask(1, strict=False)
    with pytest.raises(APIError, match="non-unique elements"):
        list(ask(1, strict=False, stream=True))
    with pytest.raises(BadRequestError, match=r"uniqueItems.* cannot be enforced"):
        ask(2, strict=True)


def test_a_named_tool_is_called_with_the_same_arguments_streamed_or_not(client: OpenAI) -> None:
    fields = {**GREEDY, "messages": ASKED, "tools": CHAT_TOOLS, "parallel_tool_calls": False, "max_tokens": 60}
    fields["tool_choice"] = {"type": "function", "function": {"name": "get_weather"}}
    with client.chat.completions.stream(**fields) as stream:
        choices = [*stream.get_final_completion().choices, *client.chat.completions.create(**fields).choices]
    for choice in choices:
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
        assert json.loads(call.function.arguments) == {"city": "Paris"}
    assert choices[0].message.tool_calls[0].id != choices[1].message.tool_calls[0].id


def test_a_response_streams_every_event_in_order_and_says_what_a_chat_says(client: OpenAI) -> None:
    fields = {**GREEDY, "instructions": "Be brief.", "input": QUESTION, "max_output_tokens": 40}
    with client.responses.stream(**fields, include=["message.output_text.logprobs"]) as stream:
        events, final = list(stream), stream.get_final_response()
    deltas = [event for event in events if event.type == "response.output_text.delta"]
    assert [event.type.removeprefix("response.") for event in events] == [
        *["created", "in_progress", "output_item.added", "content_part.added"],
        *["output_text.delta"] * len(deltas),
        *["output_text.done", "content_part.done", "output_item.done", "completed"],
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    said = chat(client, [{"role": "system", "content": "Be brief."}, *ASKED], max_completion_tokens=40)
    text = said.choices[0].message.content
    assert (
        "".join(event.delta for event in deltas) == final.output_text == respond(client, **fields).output_text == text
    )
    assert "".join(entry.token for entry in final.output[0].content[0].logprobs) == text
    assert (final.status, final.usage.total_tokens) == ("completed", said.usage.total_tokens)


def test_a_response_that_runs_out_of_tokens_is_incomplete(client: OpenAI) -> None:
    *_, last = respond(client, max_output_tokens=2, stream=True)
    assert last.type == "response.incomplete"
    for response in [last.response, respond(client, max_output_tokens=2)]:
        assert (response.status, response.output[0].status) == ("incomplete", "incomplete")
        assert response.incomplete_details.reason == "max_output_tokens"


def test_fields_that_change_nothing_are_accepted(client: OpenAI) -> None:
    extras = {"user": "me", "store": True, "metadata": {"a": "b"}, "service_tier": "auto", "prompt_cache_key": "key"}
    extras |= {"tools": None, "tool_choice": None, "stream": None, "seed": None, "an_extra_of_some_app": [1]}
    parts = [{"role": "user", "name": "me", "content": [{"type": "text", "text": QUESTION}]}]
    assert chat(client, parts, extra_body=extras).choices == chat(client).choices
    parts = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": QUESTION}]}]
    reply = respond(client, input=parts, include=["reasoning.encrypted_content"], extra_body=extras)
    assert (reply.output_text, reply.metadata) == (respond(client).output_text, {"a": "b"})


@pytest.mark.parametrize(
    ("call", "fields", "name"),
    [
        (chat, {"messages": []}, "messages"),
        (chat, {"messages": [{"role": "wizard", "content": "Hi"}]}, "messages[0].role"),
        (chat, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (chat, {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "messages[0].content[0].type"),
        (chat, {"temperature": "hot"}, "temperature"),
        (chat, {"extra_body": {"reasoning_format": "xml"}}, "reasoning_format"),
        (chat, {"extra_body": {"thinking_budget_tokens": -2}}, "thinking_budget_tokens"),
        (chat, {"n": 0}, "n"),
        (chat, {"top_logprobs": 2}, "top_logprobs"),
        (chat, {"logprobs": True, "top_logprobs": 999}, "top_logprobs"),
        (chat, {"modalities": ["text", "audio"]}, "modalities"),
        (chat, {"functions": [WEATHER]}, "functions"),
        (chat, {"tools": [{"type": "custom", "custom": {}}]}, "tools[0].custom.name"),
        (chat, {"tools": CHAT_TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}}, "tool_choice"),
        (chat, {"response_format": {"type": "yaml"}}, "response_format.type"),
        (complete, {"prompt": ["text", 1]}, "prompt[1]"),
        (complete, {"prompt": []}, "prompt"),
        (complete, {"prompt": [2**31], "echo": True}, "prompt"),
        (complete, {"suffix": "end"}, "suffix"),
        (complete, {"best_of": 2}, "best_of"),
        (respond, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (respond, {"conversation": "conv_1"}, "conversation"),
        (respond, {"background": True}, "background"),
        (respond, {"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].type"),
        (respond, {"text": {"format": {"type": "json_schema", "schema": {"type": "cat"}}}}, "text.format"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_before_any_stream(
    client: OpenAI, call: Callable[..., object], fields: dict[str, object], name: str
) -> None:
    with pytest.raises(BadRequestError) as refusal:
        call(client, **fields, stream=True)
    assert (refusal.value.type, refusal.value.param) == ("invalid_request_error", name)


def test_thinking_is_kept_apart_from_the_answer(tmp_path: Path) -> None:
    for file in download(SMOL).iterdir():
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "chat_template.jinja").write_text(THINKING_TEMPLATE)
    with serve(tmp_path) as url, connect(f"{url}/v1") as client:
        message = chat(client, max_completion_tokens=20).choices[0].message
        assert (message.reasoning_content, message.content) == ("I know France.", "Paris.")
        deltas = [chunk.choices[0].delta.to_dict() for chunk in chat(client, max_completion_tokens=20, stream=True)]
        assert "".join(delta.get("reasoning_content", "") for delta in deltas) == message.reasoning_content
        assert "reasoning_content" not in chat(client, reasoning_effort="none").choices[0].message.to_dict()

        with client.responses.stream(**GREEDY, input=QUESTION, max_output_tokens=20) as stream:
            pieces = [event.delta for event in stream if event.type == "response.reasoning_text.delta"]
            final = stream.get_final_response()
        assert [item.type for item in final.output] == ["reasoning", "message"]
        assert final.output[0].content[0].text == "".join(pieces) == message.reasoning_content
        assert final.output_text == message.content
        assert 0 < final.usage.output_tokens_details.reasoning_tokens < final.usage.output_tokens


def test_tool_loops_complete_with_granite() -> None:
    asked = [{"role": "user", "content": "What is the weather in Oslo?"}]
    weather = json.dumps({"city": "Oslo", "celsius": 17})
    with serve(download(GRANITE)) as url, connect(f"{url}/v1") as client:
        message = chat(client, asked, tools=CHAT_TOOLS, max_completion_tokens=60).choices[0].message
        (call,) = message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Oslo"})
        history = [*asked, message, {"role": "tool", "tool_call_id": call.id, "content": weather}]
        (answer,) = chat(client, history, tools=CHAT_TOOLS, max_completion_tokens=60).choices
        assert (answer.finish_reason, "17" in answer.message.content) == ("stop", True)

        with client.responses.stream(**GREEDY, input=asked, tools=RESPONSE_TOOLS, max_output_tokens=60) as stream:
            pieces = [event.delta for event in stream if event.type == "response.function_call_arguments.delta"]
            (item,) = stream.get_final_response().output
        assert (item.name, item.arguments) == ("get_weather", "".join(pieces))
        history = [*asked, item, {"type": "function_call_output", "call_id": item.call_id, "output": weather}]
        assert "17" in respond(client, input=history, tools=RESPONSE_TOOLS).output_text
