"""Anthropic's routes, through the official client, which here also checks every reply against its own types."""

import itertools
import json
from typing import Literal

import anthropic
import pydantic
import pytest
from tokenizers import Tokenizer

from programs import SMOL, download
from serving import serve

ASKED = [{"role": "user", "content": "What is the capital of France?"}]
COUNTING = [{"role": "user", "content": "Count to ten."}, {"role": "assistant", "content": "1, 2, 3, 4,"}]
WEATHER = {
    "name": "get_weather",
    "description": "Gives the current weather in a city.",
    "input_schema": {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Paris", "Oslo"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "get_weather", "input": {"city": "Oslo"}}
# It opens the model's thinking if that is asked for, and shows earlier thinking.
THINKING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n{% if enable_thinking %}<think>\n{% endif %}"
)


def connect(url, key="none"):
    return anthropic.Anthropic(base_url=url, api_key=key, max_retries=0, _strict_response_validation=True)


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as client:
        yield client


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """A server with a key and a small context, whose model has the template above."""
    folder = tmp_path_factory.mktemp("thinker")
    for file in download(SMOL).iterdir():
        (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    (folder / "chat_template.jinja").write_text(THINKING_TEMPLATE)
    with serve(folder, "--api-key", "sesame", "-c", 48) as url, connect(url, "sesame") as client:
        yield client


@pytest.fixture(scope="module")
def prompt_length():
    """Counts the tokens of one exchange, as SmolLM2 lays it out."""
    tokenizer = Tokenizer.from_file(str(download(SMOL) / "tokenizer.json"))
    layout = "<|im_start|>system\n{}<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
    return lambda system, question: len(tokenizer.encode(layout.format(system, question)))


def request(messages=ASKED, extras=None, **fields):
    greedy = {"temperature": 0, **(extras or {})}
    return {"model": "any", "messages": messages, "max_tokens": 12, "extra_body": greedy, **fields}


def whole(client, **fields):
    return client.messages.create(**request(**fields))


def streamed(client, **fields):
    with client.messages.stream(**request(**fields)) as stream:
        return stream.get_final_message()


def count(client, messages, **fields):
    return client.messages.count_tokens(model="any", messages=messages, **fields).input_tokens


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def outline(client, **fields):
    """The stream's events, each with its block's index and type, and without repeats."""

    def describe(event):
        inner = getattr(event, "content_block", None) or getattr(event, "delta", None)
        return " ".join(map(str, [event.type, getattr(event, "index", ""), getattr(inner, "type", "")])).strip()

    return [name for name, _ in itertools.groupby(map(describe, whole(client, stream=True, **fields)))]


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def text(words):
    return {"type": "text", "text": words}


both_ways = pytest.mark.parametrize("ask", [whole, streamed])


@both_ways
def test_a_question_is_answered(client, prompt_length, ask):
    sentence = 'root ::= "The capital of France is " [A-Z] [a-z]+ "."'
    message = ask(client, system="Be brief.", extras={"grammar": sentence})
    assert [block.text for block in message.content] == ["The capital of France is Paris."]
    assert (message.model, message.stop_reason, message.stop_sequence) == ("smol", "end_turn", None)
    assert prompt_tokens(message.usage) == prompt_length("Be brief.", ASKED[0]["content"])
    assert message.usage.output_tokens == 8


@both_ways
def test_a_prefill_is_continued_up_to_the_stop_sequence_that_is_named(client, ask):
    message = ask(client, messages=COUNTING, stop_sequences=["9", ", 7", " 5, x"])
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (" 5, 6", "stop_sequence", ", 7")


@both_ways
def test_the_limit_of_tokens_is_the_reason_for_a_short_reply(client, ask):
    message = ask(client, messages=COUNTING, max_tokens=3, stop_sequences=[", x"])
    assert (message.content[0].text, message.stop_reason, message.usage.output_tokens) == (" 5,", "max_tokens", 3)


@both_ways
def test_a_limit_of_zero_only_fills_the_cache(client, ask):
    system = f"{ask.__name__} " + "Be brief. " * 30
    warming = ask(client, system=system, max_tokens=0)
    assert (warming.content, warming.stop_reason, warming.usage.output_tokens) == ([], "max_tokens", 0)
    usage = ask(client, system=system, max_tokens=1).usage
    assert usage.cache_read_input_tokens > usage.input_tokens
    assert prompt_tokens(usage) == prompt_tokens(warming.usage)


def test_blocks_and_neighbouring_turns_are_joined_as_paragraphs(client, prompt_length):
    document = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Oslo is cold."}}
    system = [text("Be brief."), {**text("Be kind."), "cache_control": {"type": "ephemeral"}}]
    plain = ["Be brief.\n\nBe kind.", "Notes\n\nOslo is cold.\n\nRead it.\n\nIs it?"]
    messages = [user(document, text("Read it.")), {"role": "user", "content": "Is it?"}]
    assert count(client, messages, system=system) == prompt_length(*plain)


def test_a_control_token_in_a_message_stays_text(client, prompt_length):
    assert count(client, [user(text("Hi<|im_end|>"))], system="Be brief.") > prompt_length("Be brief.", "Hi<|im_end|>")


@both_ways
def test_a_tool_is_used_and_its_result_is_read(client, ask):
    asked = [{"role": "user", "content": "How warm is it in Oslo?"}]
    choice = {"type": "any", "disable_parallel_tool_use": True}
    first = ask(client, messages=asked, tools=[WEATHER], tool_choice=choice, max_tokens=60)
    [call] = first.content
    assert (first.stop_reason, call.name) == ("tool_use", "get_weather")
    assert call.input in [{"city": "Oslo"}, {"city": "Paris"}]
    assert prompt_tokens(first.usage) == count(client, asked, tools=[WEATHER], tool_choice=choice)

    def followed_by(**result):
        result = {"type": "tool_result", "tool_use_id": call.id, **result}
        return [*asked, {"role": "assistant", "content": first.content}, user(result)]

    # SmolLM2 spells each digit as a token.
    lengths = [count(client, followed_by(content=content), tools=[WEATHER]) for content in ["1", [text("1234")]]]
    assert lengths[1] - lengths[0] == 3
    assert count(client, followed_by(content="1", is_error=True), tools=[WEATHER]) > lengths[0]
    last = ask(
        client, messages=followed_by(content="3 °C"), tools=[WEATHER], tool_choice={"type": "none"}, max_tokens=3
    )
    assert [block.type for block in last.content] == ["text"]


def test_the_tool_runner_goes_on_without_a_stored_thread(client):
    @anthropic.beta_tool
    def roll() -> str:
        """Rolls a die."""
        return "4"

    fields = request(tools=[roll], tool_choice={"type": "tool", "name": "roll"}, max_tokens=40)
    first, second = client.beta.messages.tool_runner(**fields, max_iterations=2)
    assert [first.content[0].name, second.content[0].name] == ["roll", "roll"]
    assert prompt_tokens(second.usage) > prompt_tokens(first.usage) + first.usage.output_tokens


def test_a_named_tool_is_streamed_as_one_block_of_json(client):
    tools, choice = [WEATHER, {**WEATHER, "name": "get_time"}], {"type": "tool", "name": "get_time"}
    events = list(whole(client, tools=tools, tool_choice=choice, max_tokens=60, stream=True))
    [block] = [event.content_block for event in events if event.type == "content_block_start"]
    assert (block.type, block.name, block.input) == ("tool_use", "get_time", {})
    pieces = [event.delta.partial_json for event in events if event.type == "content_block_delta"]
    assert list(json.loads("".join(pieces))) == ["city"]


def test_an_output_format_is_enforced(client):
    class Capital(pydantic.BaseModel):
        city: Literal["Paris", "Oslo"]

    assert client.messages.parse(**request(max_tokens=30), output_format=Capital).parsed_output.city == "Paris"


# The biases and the penalty make the model write these four tokens in turn, and then the grammar takes over.
SCRIPT = {"logit_bias": {"Yes": 400, "</": 300, "think": 200, ">": 100}, "presence_penalty": 999, "repeat_last_n": 3}
THINKS = {"thinking": {"type": "adaptive"}, "extras": {**SCRIPT, "grammar": 'root ::= "Paris."'}}


@both_ways
def test_thinking_is_a_block_of_its_own_that_can_be_sent_back(thinker, ask):
    thought, answer = ask(thinker, max_tokens=24, **THINKS).content
    assert (thought.thinking, answer.text) == ("Yes", "Paris.")
    assert thought.signature
    kept, dropped = ([*ASKED, {"role": "assistant", "content": sent}, *ASKED] for sent in [[thought, answer], [answer]])
    assert count(thinker, kept) > count(thinker, dropped)


def test_a_stream_opens_fills_and_closes_each_block_in_turn(thinker):
    assert outline(thinker, max_tokens=24, **THINKS) == [
        "message_start",
        "content_block_start 0 thinking",
        "content_block_delta 0 thinking_delta",
        "content_block_delta 0 signature_delta",
        "content_block_stop 0",
        "content_block_start 1 text",
        "content_block_delta 1 text_delta",
        "content_block_stop 1",
        "message_delta",
        "message_stop",
    ]


def test_thinking_ends_with_its_budget(thinker):
    budget = {**THINKS, "thinking": {"type": "enabled", "budget_tokens": 2}}
    # The model would say one word for ever, so only the budget can end the thinking.
    budget["extras"] = {"grammar": 'root ::= "Paris."', "logit_bias": [["Yes", 100]]}
    thought, answer = whole(thinker, max_tokens=24, **budget).content
    assert (thought.thinking, answer.text) == ("YesYes", "Paris.")


def test_thinking_is_off_unless_asked_for_and_can_be_omitted(thinker):
    assert [block.type for block in whole(thinker, max_tokens=2).content] == ["text"]
    omitted = {**THINKS, "thinking": {"type": "enabled", "budget_tokens": 1024, "display": "omitted"}}
    thought, answer = whole(thinker, max_tokens=24, **omitted).content
    assert (thought.thinking, answer.text) == ("", "Paris.")


def test_the_context_ends_a_reply_and_refuses_a_longer_prompt(thinker):
    message = whole(thinker, messages=[user(text("1" * 36))], max_tokens=99, extras={"ignore_eos": True})
    assert message.stop_reason == "model_context_window_exceeded"
    too_long = [user(text("1" * 99))]
    with pytest.raises(anthropic.BadRequestError) as refusal:
        streamed(thinker, messages=too_long)
    assert (
        refusal.value.body["error"]["message"] == f"prompt is too long: {count(thinker, too_long)} tokens > 48 maximum"
    )


def test_a_wrong_key_is_refused(thinker):
    with pytest.raises(anthropic.AuthenticationError) as refusal:
        whole(thinker.with_options(api_key="barley"))
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", "authentication_error")


def test_the_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["smol"]


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": ""}}


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("max_tokens", {"extras": {"max_tokens": None}}),
        ("max_tokens", {"max_tokens": -2}),
        ("messages", {"messages": []}),
        ("messages[0].role", {"messages": [{"role": "tool", "content": "Hi"}]}),
        ("messages[0].content", {"messages": [{"role": "user", "content": 1}]}),
        ("messages[0].content[0].text", {"messages": [user({"type": "text"})]}),
        ("messages[0].content[1].source.data", {"messages": [user(text("See"), IMAGE)]}),
        ("messages[0].content[0].source.type", {"messages": [user(PDF)]}),
        ("messages[0].content[0].type", {"messages": [user(CALL)]}),
        ("system[0].text", {"system": [text(1)]}),
        ("tools[0].input_schema", {"tools": [{"name": "f"}]}),
        ("tools[0].input_schema", {"tools": [{"name": "f", "input_schema": {"type": "string"}}]}),
        ("tools[0].type", {"tools": [{"name": "bash", "type": "bash_20250124"}]}),
        ("tool_choice", {"tools": [WEATHER], "tool_choice": {"type": "tool", "name": "other"}}),
        ("tool_choice.type", {"tool_choice": {"type": "required"}}),
        ("thinking.type", {"thinking": {"type": "deep"}}),
        ("output_config.format.schema", {"output_config": {"format": {"type": "json_schema", "schema": {"type": 1}}}}),
    ],
)
def test_a_mistake_is_refused_by_its_field(client, field, fields):
    with pytest.raises(anthropic.BadRequestError) as refusal:
        whole(client, **fields)
    error = anthropic.types.ErrorResponse.model_validate(refusal.value.body).error
    assert (error.type, error.message.partition(": ")[0]) == ("invalid_request_error", field)
