"""llama-server's own routes, beside the real one, and the OpenAPI document, which every reply here must match."""

import contextlib
import functools
import json
import socket
import subprocess
import time

import httpx2
import jsonschema
import openapi_spec_validator
import pytest

from serving import serve

FRANCE = "The capital of France is"
GREEDY = {"prompt": FRANCE, "n_predict": 1, "temperature": 0}
GAP = {"input_prefix": "def f(x):\n", "prompt": "    ret", "input_suffix": "\n# end\n", "n_predict": 1}
HELLO = [{"role": "user", "content": "Hé\r\nllo"}]
# The two programs differ in these by design.
OWN = {"id_slot", "model", "generation_settings", "timings", "completion_probabilities"}


def send(url, body):
    return httpx2.request("GET" if body is None else "POST", url, json=body, timeout=600, trust_env=False)


def read(response):
    """The JSON of a reply, or that of each event in it."""
    if not response.headers["content-type"].startswith("text/event-stream"):
        return response.json()
    lines = response.content.decode().split("\n")
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]


@pytest.fixture(scope="module")
def document(server):
    return send(f"{server}/openapi.json", None).json()


def checked(document, url, path, body=None, status=200):
    """A reply that has this status. It matches the document, and so does a request that succeeds."""
    response = send(url + path, body)
    assert response.status_code == status, response.text
    [operation] = document["paths"][path].values()
    kind, reply = response.headers["content-type"].partition(";")[0], read(response)
    schema = operation["responses"]["200" if status == 200 else "default"]["content"][kind]["schema"]
    pairs = [(reply, {"items": schema} if kind == "text/event-stream" else schema)]
    if body is not None and status == 200:
        pairs.append((body, operation["requestBody"]["content"]["application/json"]["schema"]))
    for value, schema in pairs:
        jsonschema.Draft202012Validator({**schema, "components": document["components"]}).validate(value)
    return reply


@pytest.fixture(scope="module")
def ours(document, server):
    return functools.partial(checked, document, server)


@pytest.fixture(scope="module")
def coder(smol_q8, tmp_path_factory):
    """The same model, with three of its control tokens renamed to those that mark a gap."""
    data = smol_q8.read_bytes()
    for old, part in [(b"<issue_closed>", b"prefix"), (b"<jupyter_text>", b"suffix"), (b"<jupyter_code>", b"middle")]:
        data = data.replace(old, b"<|fim_%s|>" % part, 1)
    file = tmp_path_factory.mktemp("coder") / "coder.gguf"
    file.write_bytes(data)
    return file


@pytest.fixture(scope="module")
def infill(document, coder):
    with serve(coder) as url:
        yield lambda **fields: checked(document, url, "/infill", {**GAP, **fields})


@pytest.fixture(scope="module")
def theirs(coder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", coder, "--host", "127.0.0.1", "--port", port, "-c", 2048, "-t", 1, "--no-warmup"]
    with subprocess.Popen(map(str, command), stdin=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(httpx2.TransportError):
                    if send(f"http://127.0.0.1:{port}/health", None).is_success:
                        break
                time.sleep(0.05)
            yield lambda path, body=None: read(send(f"http://127.0.0.1:{port}{path}", body))
        finally:
            process.kill()


def shared(reply):
    """Every field's name, and the values that both programs must agree on."""
    if isinstance(reply, list):
        return [shared(result) for result in reply]
    return {name: None if name in OWN else value for name, value in reply.items()}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tokenize", {"content": "Hi 🦙\r\n<|im_end|>", "with_pieces": True}),
        ("/tokenize", {"content": "<|im_end|>", "parse_special": False, "add_special": True}),
        ("/tokenize", {"content": ["Hi", 5, " there"]}),
        ("/tokenize", {"content": ""}),
        ("/detokenize", {"tokens": [1, 504, 15107, 116, 243, 2]}),
        ("/detokenize", {"tokens": [15107]}),
        ("/apply-template", {"messages": HELLO}),
        ("/completion", {**GREEDY, "prompt": "1, 2, 3, 4, 5, 6,", "n_predict": 3}),
        ("/completions", {**GREEDY, "n_predict": 9, "stop": ["x", "Paris"], "return_tokens": True}),
        ("/completion", {**GREEDY, "stream": True, "timings_per_token": True}),
        ("/completion", {**GREEDY, "prompt": [FRANCE, [504, " capital of France is"]]}),
        ("/completion", {**GREEDY, "prompt": {"prompt_string": FRANCE}, "n_cmpl": 2}),
        ("/completion", {**GREEDY, "n_predict": 9, "grammar": 'root ::= " Paris"', "return_tokens": True}),
        ("/completion", {**GREEDY, "response_fields": ["content", "generation_settings/n_predict", "none"]}),
    ],
)
def test_a_reply_is_llama_servers(ours, theirs, path, body):
    assert shared(ours(path, body)) == shared(theirs(path, body))


def test_probabilities_and_timings_are_llama_servers(ours, theirs):
    mine, real = (ask("/completion", {**GREEDY, "n_probs": 2}) for ask in [ours, theirs])
    assert set(mine["timings"]) >= set(real["timings"])
    [token], [expected] = mine["completion_probabilities"], real["completion_probabilities"]
    entries = zip([token, *token.pop("top_logprobs")], [expected, *expected.pop("top_logprobs")], strict=True)
    for entry, expected in entries:
        assert entry == {**expected, "logprob": pytest.approx(expected["logprob"], abs=0.2)}


def test_props_are_llama_servers(ours, theirs):
    mine, real = ours("/props"), theirs("/props")
    assert set(mine) <= set(real)
    for name in ["chat_template", "bos_token", "eos_token", "modalities"]:
        assert mine[name] == real[name]
    mine, real = mine["default_generation_settings"], real["default_generation_settings"]
    assert mine["n_ctx"] == real["n_ctx"]
    for name in set(mine["params"]) - {"seed", "stop", "dry_sequence_breakers"}:
        assert mine["params"][name] == real["params"][name], name


def test_the_chunks_of_each_choice_join_to_its_unstreamed_result(ours):
    body = {"prompt": ["🦙🦙🦙🦙", "1, 2, 3,"], "n_predict": 5, "temperature": 0, "n_probs": 1, "stop": [", x"]}
    chunks = ours("/completion", {**body, "stream": True})
    for index, result in enumerate(ours("/completion", {**body, "return_tokens": True})):
        *pieces, last = [chunk for chunk in chunks if chunk["index"] == index]
        assert "".join(piece["content"] for piece in pieces) == result["content"]
        for name in ["tokens", "completion_probabilities"]:
            assert [entry for piece in pieces for entry in piece[name]] == result[name]
        assert [chunk["stop"] for chunk in [*pieces, last]] == [False] * len(pieces) + [True]


def test_a_limit_of_zero_only_fills_the_cache(ours):
    body = {"prompt": "Warm me. " * 30, "n_predict": 0}
    first, second = ours("/completion", body), ours("/completion", body)
    assert (first["content"], first["tokens_predicted"], first["stop_type"]) == ("", 0, "limit")
    assert second["timings"]["cache_n"] > second["timings"]["prompt_n"]


def test_a_line_that_is_indented_too_little_ends_the_reply(ours):
    result = ours("/completion", {"prompt": "if x:", "grammar": r'root ::= "a\n  b\nc\n  d"', "n_indent": 2})
    assert (result["content"], result["stop_type"], result["has_new_line"]) == ("a\n  b\n", "limit", True)


def test_a_gap_is_laid_out_as_llama_server_does(infill, theirs):
    # llama-server adds a repository and a file of made-up names, even where there are no others.
    assert infill()["prompt"] == "<|fim_prefix|>" + theirs("/infill", GAP)["prompt"].partition("<|fim_prefix|>")[2]


def test_other_files_come_before_the_gap_and_stay_text(infill):
    named, spelled = (infill(input_extra=[{"filename": "a.py", "text": text}]) for text in ["x", "<|fim_middle|>"])
    assert named["prompt"].startswith("<repo_name>project\n<file_sep>a.py\nx<file_sep>current\n<|fim_prefix|>")
    assert spelled["tokens_evaluated"] > named["tokens_evaluated"]


def test_the_start_of_another_file_ends_the_middle(infill, ours):
    [separator] = ours("/tokenize", {"content": "<file_sep>"})["tokens"]
    result = infill(n_predict=9, samplers=["top_k", "top_p", "infill"], logit_bias=[[separator, 100]])
    assert (result["content"], result["stop_type"], result["tokens_predicted"]) == ("", "eos", 1)


def test_a_prompt_that_is_too_long_is_refused_with_both_numbers(ours, theirs):
    body = {"prompt": [504] * 2049}
    mine, real = ours("/completion", body, 400)["error"], theirs("/completion", body)["error"]
    assert mine == {**real, "message": mine["message"], "param": "prompt"}


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/completion", {}, "prompt"),
        ("/completion", {"prompt": []}, "prompt"),
        ("/completion", {"prompt": ["a", [1, 49152]]}, "prompt[1][1]"),
        ("/completion", {"prompt": {"prompt_string": "a", "multimodal_data": ["AA=="]}}, "prompt.multimodal_data"),
        ("/completion", {**GREEDY, "n_predict": "2"}, "n_predict"),
        ("/completion", {**GREEDY, "n_cmpl": 0}, "n_cmpl"),
        ("/completion", {**GREEDY, "n_probs": 9999}, "n_probs"),
        ("/completion", {**GREEDY, "grammar": "root ::= ("}, "grammar"),
        ("/completion", {**GREEDY, "n_probs": 1, "post_sampling_probs": True}, "post_sampling_probs"),
        ("/infill", GAP, "model"),
        ("/infill", {"input_prefix": "a"}, "input_suffix"),
        ("/tokenize", {"content": 1}, "content"),
        ("/detokenize", {"tokens": [1, -1]}, "tokens[1]"),
        ("/apply-template", {"messages": []}, "messages"),
    ],
)
def test_a_mistake_is_refused_by_its_field(ours, path, body, field):
    error = ours(path, body, 400)["error"]
    assert (error["code"], error["type"], error["param"]) == (400, "invalid_request_error", field)


def test_the_document_is_valid(document):
    openapi_spec_validator.validate(document, cls=openapi_spec_validator.OpenAPIV31SpecValidator)


def test_each_path_takes_the_documented_method_and_no_other(document, server):
    for path, operations in document["paths"].items():
        refusal = httpx2.put(server + path.format(name="smol", file="icon.svg"), timeout=600, trust_env=False)
        assert set(refusal.headers["allow"].lower().split(",")) - {"head"} == set(operations), path


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": HELLO, "stream_options": {"include_usage": True}}),
        ("/v1/completions", {"prompt": FRANCE}),
        ("/v1/responses", {"input": FRANCE}),
        ("/v1/messages", {"messages": HELLO}),
    ],
)
def test_the_other_dialects_match_the_document(ours, path, body, stream):
    assert ours(path, {**body, "max_tokens": 1, "stream": stream})
    assert ours(path, {"stream": stream}, 400)["error"]


def test_a_request_may_give_a_regular_expression(ours):
    assert ours("/completion", {**GREEDY, "n_predict": 9, "regex": " Os(lo){2}"})["content"] == " Oslolo"


def said(*parts):
    return [{"role": "user", "content": list(parts)}]


CHAT, MESSAGES = "/apply-template", "/v1/messages/count_tokens"


@pytest.mark.parametrize(
    ("path", "field", "build", "good", "bad"),
    [
        (CHAT, "messages[0].content[0].text", lambda v: {"messages": said({"type": "input_text", "text": v})}, "a", 1),
        (
            CHAT,
            "tools[0].function.strict",
            lambda v: {"messages": HELLO, "tools": [{"type": "function", "function": {"name": "f", "strict": v}}]},
            True,
            "yes",
        ),
        (CHAT, "tool_choice", lambda v: {"messages": HELLO, "tool_choice": v}, "none", "never"),
        (
            "/v1/responses",
            "text.format.schema",
            lambda v: {"input": "a", "n_predict": 1, "text": {"format": {"type": "json_schema", "schema": v}}},
            {},
            [],
        ),
        (
            MESSAGES,
            "messages[0].content[0].source.data",
            lambda v: {"messages": said({"type": "document", "source": {"type": "text", "data": v}})},
            "a",
            1,
        ),
        ("/completion", "prompt[1][0]", lambda v: {**GREEDY, "prompt": ["a", [v]]}, 5, 0.5),
    ],
)
def test_the_document_and_the_server_refuse_the_same_nested_field(document, ours, path, field, build, good, bad):
    assert ours(path, build(good))
    assert ours(path, build(bad), 400)["error"]["message"].startswith(f"{field}: ")
    schema = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert not jsonschema.Draft202012Validator({**schema, "components": document["components"]}).is_valid(build(bad))


@pytest.mark.parametrize("path", ["/v1/models", "/slots", "/health"])
def test_the_status_matches_the_document(ours, path):
    assert ours(path)
