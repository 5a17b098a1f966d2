"""Chatting, completing, constraining, embedding and tokenizing."""

import json
import math
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from conftest import MODELS, SMOL

import ingle

SWITCH = {"name": "switch", "parameters": {"properties": {"on": {"type": "boolean"}}, "required": ["on"]}}


def test_the_package_is_the_installed_wheel():
    assert Path(ingle.__file__).is_relative_to(sys.prefix)
    assert ingle.__version__ == version("ingle")


def test_a_real_model_holds_a_conversation():
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    with ingle.Model(SMOL, threads=1) as model:
        first = model.chat(messages, temperature=0, max_tokens=10)
        messages += [first.message, {"role": "user", "content": "And of Italy?"}]
        second = model.chat(messages, temperature=0, max_tokens=10)
    assert ("Paris" in first.text, "Rome" in second.text) == (True, True)
    assert second.usage.reused_tokens >= first.usage.prompt_tokens


def test_a_reply_streams_whole_characters_and_then_tells_of_the_whole(greeter):
    reply = greeter.chat("Hello", temperature=0)
    assert list(reply) == list("Hi, Zoë!")
    assert list(reply) == []
    assert (reply.text, reply.reason, reply.reasoning, reply.tool_calls) == ("Hi, Zoë!", "finished", "", [])
    assert reply.message == {"role": "assistant", "content": "Hi, Zoë!"}
    assert bytes(reply.tokens[:-1]).decode() == "Hi, Zoë!"
    assert reply.usage.generated_tokens == len(reply.tokens)


@pytest.mark.parametrize("prompt", ["a\n", [97, 10], (97, 10), np.array([97, 10]), [np.uint8(97), np.int64(10)]])
def test_a_prompt_is_text_or_tokens(greeter, prompt):
    assert greeter.complete(prompt, temperature=np.float32(0), top_k=None).text == "Hi, Zoë!"


def test_options_end_and_steer_a_reply(greeter):
    def ending(**options):
        reply = greeter.complete("\n", temperature=0, **options)
        return reply.text, reply.reason

    assert ending(max_tokens=2) == ("Hi", "max_tokens")
    assert ending(stop=",") == ending(stop=["x", ","]) == ("Hi", "stop")
    assert ending(max_tokens=1, logit_bias={np.int64(ord("Q")): 1000})[0] == "Q"
    assert ending(max_tokens=1, logit_bias={ord("H"): -math.inf})[0] != "H"


def test_log_probabilities_come_as_events_and_are_kept(greeter):
    reply = greeter.complete("\n", temperature=0, max_tokens=2, logprobs=3)
    first, text, second, _ = reply.events()
    assert (text, reply.logprobs) == (ingle.Text("H"), [first, second])
    assert (first.id, first.text, len(first.top)) == (ord("H"), "H", 3)
    assert first.top[0] == ingle.Token(first.id, "H", first.logprob)
    assert 0 >= first.logprob > first.top[1].logprob


def test_constraints_are_obeyed(endless):
    schema = {"type": "object", "properties": {"größe": {"enum": [1, 2]}}, "required": ["größe"]}
    schema["additionalProperties"] = False
    for given in (schema, json.dumps(schema)):
        assert json.loads(endless.chat("Hi", json_schema=given, seed=1).text) in ({"größe": 1}, {"größe": 2})
    assert re.fullmatch("[0-9]{4}", endless.complete("Hi", regex="[0-9]{4}").text)
    assert endless.chat("Hi", grammar='root ::= "yes" | "no"').text in ("yes", "no")


def test_a_tool_is_called_and_its_result_is_read(endless):
    messages, tools = [{"role": "user", "content": "Hi"}], [{"type": "function", "function": SWITCH}]
    reply = endless.chat(messages, tools=tools, tool_choice={"name": "switch"}, temperature=0, max_tokens=300)
    start, *pieces = reply.events()
    [call] = reply.tool_calls
    assert (start, call.name) == (ingle.ToolCallStart(0, "switch"), "switch")
    assert call.arguments == "".join(piece.text for piece in pieces)
    assert json.loads(call.arguments)["on"] in (True, False)

    def prompt_tokens(result):
        answered = [*messages, reply.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
        return endless.chat(answered, tools=tools, max_tokens=1).usage.prompt_tokens

    assert prompt_tokens("done") == prompt_tokens("d") + 3


def test_an_image_is_a_path_or_bytes_and_changes_the_reply():
    image = MODELS / "image.bmp"
    with ingle.Model(MODELS / "vision", threads=1) as model:

        def scores(image):
            message = {"role": "user", "content": "What?", "images": [image]}
            return model.chat([message], temperature=0, max_tokens=1, logprobs=2).logprobs

        file = image.read_bytes()
        assert model.sees
        assert scores(image) == scores(str(image)) == scores(file) != scores(file[:54] + file[:53:-1])


def test_content_may_be_parts_in_any_order():
    file = (MODELS / "image.bmp").read_bytes()
    with ingle.Model(MODELS / "vision", threads=1) as model:

        def scores(**fields):
            return model.chat([{"role": "user", **fields}], temperature=0, max_tokens=1, logprobs=2).logprobs

        image_first = scores(content=[{"image": file}, "Wh", {"type": "text", "text": "at?"}])
        assert scores(content="What?", images=[file]) == image_first != scores(content=["What?", {"image": file}])


def test_a_prompt_is_scored_as_its_tokens_were_when_generated(greeter):
    generated = greeter.complete("\n", temperature=0, max_tokens=2, logprobs=2).logprobs
    assert greeter.complete("\nHi", max_tokens=1, prompt_logprobs=2).prompt_logprobs == generated


def test_a_servers_names_for_options_are_taken(greeter):
    assert greeter.complete("\n", temperature=0, n_predict=2, max_tokens=5).text == "Hi"
    assert greeter.complete("\n", temperature=0, stop_sequences=[","], seed=-1, max_tokens=-1).text == "Hi"
    assert greeter.complete("\n", temperature=0, max_tokens=1, logit_bias={"Q": 1000}).text == "Q"


def test_overrides_change_a_model_as_it_loads():
    def scores(**options):
        with ingle.Model(MODELS / "endless.gguf", threads=1, context=64, **options) as model:
            return model.complete("Once upon", temperature=0, max_tokens=1, logprobs=1).logprobs

    assert scores() != scores(rope={"freq_base": 7}) == scores(metadata_overrides={"llama.rope.freq_base": 7.0})


def test_threads_share_a_model_and_get_what_they_would_alone(endless):
    def write(seed):
        return endless.complete("Once", seed=seed, temperature=1, max_tokens=20, ignore_eos=True).tokens

    alone = [write(seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(write, range(8))) == alone
    assert alone[0] != alone[1]


def test_vectors_are_arrays_with_a_row_for_each_text(embedder):
    vectors = embedder.embed(text for text in ["one", "two", "three"])
    assert (vectors.shape, vectors.dtype, vectors.flags.writeable) == ((3, embedder.embedding_size), np.float32, True)
    assert np.array_equal(embedder.embed("two"), vectors[1])
    assert np.array_equal(embedder.embed(np.array(["three", "one"])), vectors[[2, 0]])
    assert embedder.embed([]).shape == (0, embedder.embedding_size)
    raw = embedder.embed("one", normalize=False)
    assert np.allclose(raw / np.linalg.norm(raw), vectors[0], atol=1e-6)
    assert np.allclose(embedder.embed(["one"], dimensions=8), [raw[:8] / np.linalg.norm(raw[:8])], atol=1e-6)


def test_a_real_reranker_prefers_the_answer():
    documents = ["Bread needs yeast.", "Paris is the capital of France.", "Cats purr."]
    with ingle.Model("cross-encoder/ms-marco-MiniLM-L6-v2", threads=1) as model:
        scores = model.rerank("What is the capital of France?", documents)
    assert (scores.shape, scores.dtype, scores.argmax()) == ((3,), np.float32, 1)


def test_a_tokenizer_loads_alone_or_outlives_its_model():
    with ingle.Model(MODELS / "greeter.gguf", threads=1, context=64) as model:
        assert (model.context_size, model.is_encoder, model.sees) == (64, False, False)
        assert {name for name in vars(model) if name[0] != "_"} == set(ingle.Model.__annotations__)
    for tokenizer in (model.tokenizer, ingle.Tokenizer(MODELS / "greeter.gguf")):
        tokens = tokenizer.encode("é\0\r\n", add_special=False)
        assert (tokens, tokenizer.piece(tokens[0])) == ([0xC3, 0xA9, 0, 13, 10], b"\xc3")
        assert tokenizer.decode(np.array(tokens)) == "é\0\r\n"
        assert tokenizer.encode("a " * 40_000, add_special=False) == [97, 32] * 40_000
        end = tokenizer.piece(tokenizer.eos).decode()
        assert tokenizer.encode(end, add_special=False, parse_special=True) == [tokenizer.eos]
        assert tokenizer.eos not in tokenizer.encode(end, add_special=False)


def test_the_typed_options_are_those_that_are_taken(greeter, whisper):
    for call, typed in [
        (lambda **options: ingle.Model("absent", **options), ingle.LoadOptions),
        (lambda **options: greeter.complete("a", **options), ingle.ReplyOptions),
        (lambda **options: greeter.chat("a", **options), ingle.ChatOptions),
        (lambda **options: whisper.transcribe("absent", **options), ingle.TranscribeOptions),
        (lambda **options: ingle.quantize("a", "b", "Q8_0", **options), ingle.QuantizeOptions),
    ]:
        with pytest.raises(TypeError, match='no option "colour"') as refusal:
            call(colour=1)
        assert set(re.findall(r"\w+", str(refusal.value).partition("Choose from")[2])) == set(typed.__annotations__)


def test_a_models_template_arguments_hold_until_a_chat_gives_its_own():
    template = "{{ padding }}{% for message in messages %}{{ message.content }}{% endfor %}"
    options = {"chat_template": template, "template_arguments": {"padding": "12345"}}
    with ingle.Model(MODELS / "endless.gguf", threads=1, **options) as model:
        usual, own = (model.chat("a", max_tokens=1, template_arguments=given) for given in (None, {"padding": "1"}))
        assert usual.usage.prompt_tokens - own.usage.prompt_tokens == 4
