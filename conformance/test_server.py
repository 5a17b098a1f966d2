"""What all of the server's APIs share: scheduling, several models, access, and limits."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from calls import ENDLESS, call, events, metrics, receive, send, wait_until, working
from serving import serve, serve_process

COMPLETE = "/v1/completions"
SHORT = {"prompt": "Once", "max_tokens": 1}


@pytest.fixture(scope="module")
def narrow(smol_q8):
    """Runs one reply at a time, and lets one more wait."""
    with serve(smol_q8, "-np", 1, "--max-queue", 1, "--embeddings", "--reranking") as url:
        yield url


def test_sixteen_concurrent_seeded_requests_equal_each_alone(server, smol_q8):
    def choices(url, seed):
        prompt = f"Story {seed % 5}:" + " far away," * (seed % 7) + " there lived"
        body = {"prompt": prompt, "max_tokens": 12, "seed": seed, "temperature": 1, "logprobs": 3, "ignore_eos": True}
        return call(url, COMPLETE, body).json()["choices"]

    alone = [choices(server, seed) for seed in range(16)]
    assert len({choice["text"] for [choice] in alone}) == 16
    assert all(len(choice["logprobs"]["token_logprobs"]) == 12 for [choice] in alone)
    # The second server has nothing in its cache, and so few pages that replies are preempted and recomputed.
    with serve(smol_q8, "-c", 192) as cramped, ThreadPoolExecutor(16) as pool:
        for url in (server, cramped):
            assert list(pool.map(choices, [url] * 16, range(16))) == alone


def test_more_choices_than_slots_share_the_prompt_and_take_successive_seeds(narrow):
    body, before = {"prompt": list(range(1000, 1065)), "max_tokens": 3, "seed": 5, "ignore_eos": True}, metrics(narrow)
    choices = call(narrow, COMPLETE, {**body, "n": 4}).json()["choices"]
    counted = {name: value - before[name] for name, value in metrics(narrow).items()}
    assert counted["llamacpp:prompt_tokens_total"] == 65 + 3
    assert counted["llamacpp:tokens_predicted_total"] == 4 * 3
    assert choices[3]["text"] == call(narrow, COMPLETE, {**body, "seed": 8}).json()["choices"][0]["text"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_a_closed_connection_frees_its_place(narrow, stream):
    before = metrics(narrow)["llamacpp:tokens_predicted_total"]
    running = send(narrow, COMPLETE, {**ENDLESS, "stream": stream})
    wait_until(lambda: working(narrow) == (1, 0))
    waiting = send(narrow, COMPLETE, SHORT)
    wait_until(lambda: working(narrow) == (1, 1))
    assert [slot["is_processing"] for slot in json.loads(call(narrow, "/slots").text)] == [True]
    refused = call(narrow, COMPLETE, SHORT)
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert call(narrow, "/health").json() == {"status": "ok"}
    running.close()
    assert receive(waiting).status == 200
    wait_until(lambda: working(narrow) == (0, 0))
    assert metrics(narrow)["llamacpp:tokens_predicted_total"] - before < ENDLESS["max_tokens"]


def test_sigterm_finishes_the_replies_that_run_and_wait(smol_q8):
    with serve_process(smol_q8, "-np", 1) as (url, process):
        stream = events(url, COMPLETE, {**ENDLESS, "max_tokens": 60})
        next(stream)
        waiting = send(url, COMPLETE, SHORT)
        wait_until(lambda: working(url) != (1, 0))
        process.terminate()
        assert "length" in [choice["finish_reason"] for event in stream for choice in event["choices"]]
        assert (receive(waiting).status, process.wait()) == (200, 0)


def test_the_caches_models_load_on_demand_and_the_least_recently_used_makes_room(smol_q8, tmp_path):
    for name in ("a", "b", "c", "broken"):
        repo = tmp_path / f"models--test--{name}"
        file = repo / "snapshots" / ("0" * 40) / "model-Q8_0.gguf"
        file.parent.mkdir(parents=True)
        (repo / "refs").mkdir()
        (repo / "refs" / "main").write_text("0" * 40)
        file.write_text("no model") if name == "broken" else file.symlink_to(smol_q8.resolve())
    room = smol_q8.stat().st_size * 5 // 2 // 10**6
    with serve("--models-memory", room, env={"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}) as url:

        def loaded():
            models = call(url, "/v1/models").json()["data"]
            assert len(models) == 4
            return [model["id"] for model in models if model["status"]["value"] == "loaded"]

        assert loaded() == []
        for name in "abac":
            assert call(url, COMPLETE, {**SHORT, "model": f"test/{name}"}).json()["model"] == f"test/{name}:Q8_0"
        for name, status in [(str(smol_q8), 404), ("test/absent", 404), (None, 400), ("test/broken", 400)]:
            refused = call(url, COMPLETE, {**SHORT, "model": name})
            assert (refused.status, refused.json()["error"]["param"]) == (status, "model")
        assert loaded() == ["test/a:Q8_0", "test/c:Q8_0"]


def test_the_key_guards_all_but_health_and_the_page_and_listed_pages_may_call(smol_q8, tmp_path):
    (keys := tmp_path / "keys").write_bytes(b"\xef\xbb\xbffirst\r\n\r\nsecond\r\n")
    page = {"Origin": "https://chat.example"}
    with serve(smol_q8, "--api-key-file", keys, "--allow-origin", page["Origin"], "--allow-host", "llm.example") as url:
        assert [call(url, path).status for path in ("/health", "/v1/health", "/")] == [200] * 3
        for path in ("/v1/models", "/slots", "/metrics", "/props"):
            given = [{}, {"Authorization": "Bearer firs"}, {"Authorization": "Bearer first"}, {"x-api-key": "second"}]
            assert [call(url, path, None, headers).status for headers in given] == [401, 401, 200, 200]
        refused = call(url, "/v1/messages", {}, page)
        assert (refused.json()["type"], refused.json()["error"]["type"]) == ("error", "authentication_error")
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        preflight = call(url, COMPLETE, None, {**page, **asking}, "OPTIONS")
        assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (200, "authorization")
        assert {answer.headers["Access-Control-Allow-Origin"] for answer in (refused, preflight)} == {page["Origin"]}
        assert call(url, "/health", None, {"Host": "llm.example"}).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"},
    ],
)
def test_a_foreign_page_is_refused_and_the_servers_own_is_not(server, headers):
    refused = call(server, "/v1/models", None, headers)
    assert (refused.status, refused.headers["Access-Control-Allow-Origin"]) == (403, None)
    assert call(server, "/v1/models", None, {"Origin": server}).json()["data"][0]["id"] == "smol"


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("temperature", "hot", "hot"),
        ("top_p", 1.5, "from 0 to 1"),
        ("max_tokens", -5, "-5"),
        ("n", 129, "128"),
        ("stop", ["a"] * 257, "256"),
        ("logit_bias", {"49152": 1}, "49152"),
        ("samplers", ["top_q"], "top_q"),
        ("dry_sequence_breakers", ["a" * 600, "b" * 600], "1200 bytes"),
        ("grammar", "root ::= (", "line 1"),
        ("prompt", [49152], "49152"),
        ("prompt", [5] * 2049, "2049 tokens, but the context holds 2048"),
    ],
)
def test_a_mistake_is_a_400_that_names_the_field(server, field, value, words):
    refused = call(server, COMPLETE, {**SHORT, "stream": True, field: value})
    assert (refused.status, refused.json()["error"]["param"]) == (400, field)
    assert words in refused.json()["error"]["message"]


def test_a_reply_too_large_to_hold_is_refused(server):
    scored = {"prompt": [5] * 2000, "n": 3, "max_tokens": 0, "echo": True, "logprobs": 200}
    for path, body, field in [
        (COMPLETE, scored, "logprobs"),
        ("/tokenize", {"content": "1" * (2**18 + 1), "with_pieces": True}, "content"),
    ]:
        refused = call(server, path, body)
        assert (refused.status, field in refused.text, "limit" in refused.text) == (400, True, True), refused.text


def test_a_foreign_link_leads_only_to_the_page(server):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
    assert [call(server, path, None, link).status for path in ["/", "/props"]] == [200, 403]


def test_a_route_of_two_dialects_fails_in_the_clients_own(server):
    headers = [{}, {"anthropic-version": "2023-06-01"}]
    assert [call(server, "/v1/models/%ff", None, own).json().get("type") for own in headers] == [None, "error"]


def test_a_bad_body_or_route_is_refused_in_json(server):
    for path, body, status, words in [
        (COMPLETE, b'{"prompt": ', 400, "not valid JSON"),
        (COMPLETE, b"[]", 400, "object"),
        (COMPLETE, b"[" * 200, 400, "127"),
        (COMPLETE, b" " * (16 * 2**20 + 1), 413, "16 MiB"),
        (COMPLETE, None, 405, "GET"),
        ("/v1/nothing", None, 404, "/v1/nothing"),
    ]:
        refused = call(server, path, body)
        assert (refused.status, words in refused.json()["error"]["message"]) == (status, True), refused.text
    assert call(server, COMPLETE, b"\xef\xbb\xbf" + json.dumps(SHORT).encode()).status == 200


def test_a_reply_that_fails_midway_harms_no_other(server):
    body = {**ENDLESS, "max_tokens": 24, "seed": 1}
    alone = call(server, COMPLETE, body).json()["choices"]
    beside = send(server, COMPLETE, body)
    impossible = {"grammar": "root ::= [0-9]{9}", "logit_bias": [[digit, False] for digit in "0123456789"]}
    assert call(server, COMPLETE, {**SHORT, **impossible}).status == 400
    assert receive(beside).json()["choices"] == alone
