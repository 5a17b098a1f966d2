"""What a reply holds in memory is bounded, however much is asked for and however slowly it is read."""

import itertools
import json
import time

import pytest

from calls import call, events, receive, send, wait_until
from scripted import Step, write_model
from serving import serve

CHAT = "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "Hi"}]
ENDLESS = {"ignore_eos": True, "seed": 1}
MOST_LOGPROBS = 1 << 20


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A fast model with a context of a million tokens, which runs four replies at a time."""
    with serve(write_model(tmp_path_factory.mktemp("flow") / "model", [Step("Hi", "Hello")]), "-np", 4) as url:
        yield url


def generated(url):
    """How many tokens each running reply has."""
    slots = json.loads(call(url, "/slots").text)
    return [slot["next_token"][0]["n_decoded"] for slot in slots if slot["is_processing"]]


def is_still(url):
    before = generated(url)
    time.sleep(0.3)
    return before and before == generated(url)


def test_a_whole_reply_ends_at_its_bound_as_at_a_token_limit(tiny):
    body = {**ENDLESS, "messages": MESSAGES, "n": 4, "logprobs": True, "top_logprobs": 256}
    reply = call(tiny, CHAT, body).json()
    assert [choice["finish_reason"] for choice in reply["choices"]] == ["length"] * 4
    entries = [entry for choice in reply["choices"] for entry in choice["logprobs"]["content"]]
    assert len(entries) == reply["usage"]["completion_tokens"]
    assert MOST_LOGPROBS < sum(1 + len(entry["top_logprobs"]) for entry in entries) < 1.1 * MOST_LOGPROBS


def test_the_other_routes_end_at_their_bounds_too(tiny):
    # Picking one field spares the test the rest of the JSON.
    fields = ["stop_type", "tokens_predicted", "completion_probabilities/7/top_logprobs/255/id"]
    reply = call(tiny, "/completion", {**ENDLESS, "prompt": "a", "n_probs": 256, "response_fields": fields}).json()
    assert list(reply) == fields
    assert reply["stop_type"] == "limit"
    assert MOST_LOGPROBS < 257 * reply["tokens_predicted"] < 1.1 * MOST_LOGPROBS

    # This stream's last events repeat all of it.
    *_, last = events(tiny, "/v1/responses", {**ENDLESS, "input": "Hi", "top_logprobs": 256})
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
    assert MOST_LOGPROBS / 4 < 257 * last["response"]["usage"]["output_tokens"] < MOST_LOGPROBS / 3


def test_a_high_token_limit_is_no_reason_to_refuse_log_probabilities(tiny):
    body = {"messages": MESSAGES, "max_tokens": 65536, "logprobs": True, "top_logprobs": 20, "temperature": 0}
    assert call(tiny, CHAT, body).json()["choices"][0]["message"]["content"] == "Hello"


def test_an_unread_stream_pauses_holds_up_nobody_and_goes_on_with_the_same_text(tiny):
    body = {**ENDLESS, "messages": MESSAGES, "n": 4, "max_tokens": 600}
    unread = send(tiny, CHAT, {**body, "stream": True, "logprobs": True, "top_logprobs": 256})
    wait_until(lambda: is_still(tiny))
    assert sum(generated(tiny)) < 4 * 600

    # The paused choices have all four slots.
    expected = [choice["message"]["content"] for choice in call(tiny, CHAT, body).json()["choices"]]
    found = [""] * 4
    for line in receive(unread).text.split("\n"):
        if line.startswith("data: {"):
            [choice] = json.loads(line.removeprefix("data: "))["choices"]
            found[choice["index"]] += choice["delta"].get("content", "")
    assert found == expected


def test_a_stream_sends_the_log_probabilities_of_tokens_without_text(tiny):
    [control] = call(tiny, "/tokenize", {"content": "<|im_start|>"}).json()["tokens"]
    body = {"messages": MESSAGES, "logprobs": True, "top_logprobs": 256, "logit_bias": {control: 100}}
    stream = events(tiny, CHAT, body)
    _, first = itertools.islice(stream, 2)
    stream.close()
    [choice] = first["choices"]
    assert choice["delta"]["content"] == ""
    assert [entry["token"] for entry in choice["logprobs"]["content"]] == ["<|im_start|>"] * 16
