"""Two replicas behind vllm-router, set up as in the Kubernetes manifest but on loopback, and that manifest itself."""

import contextlib
import socket
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import openai
import pytest
import yaml
from vllm_router.launch_router import parse_router_args

from calls import ENDLESS, call, events, metrics, wait_until
from serving import serve_process

MANIFEST = list(yaml.safe_load_all((Path(__file__).parents[1] / "deploy/kubernetes.yaml").read_text()))
REPLICA, ROUTER = (part["spec"]["template"] for part in MANIFEST if part["kind"] == "Deployment")
[ROUTER_CONTAINER] = ROUTER["spec"]["containers"]


def probes(url, pod):
    [container] = pod["spec"]["containers"]
    return {call(url, probe["httpGet"]["path"]).status for name, probe in container.items() if name.endswith("Probe")}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def routed(model, *flags):
    """A client of the router, and each replica's URL and process by its name, which its replies have as `model`."""
    with contextlib.ExitStack() as stack:
        flags = ("-t", 1, "-c", 1024, *flags)
        replicas = {name: stack.enter_context(serve_process(model, "--alias", name, *flags)) for name in "ab"}
        port, metrics_port = free_ports(2)
        cluster = ("--host", "--port", "--service-discovery", "--selector")
        command = [sys.executable, "-m", "vllm_router.launch_router", "--log-level=error"]
        command += [flag for flag in ROUTER_CONTAINER["args"] if not flag.startswith(cluster)]
        command += ["--host=127.0.0.1", f"--port={port}"]
        command += ["--prometheus-host=127.0.0.1", f"--prometheus-port={metrics_port}"]
        command += ["--worker-urls", *(url for url, _ in replicas.values())]
        router = stack.enter_context(subprocess.Popen(command))
        stack.callback(router.kill)
        url = f"http://127.0.0.1:{port}"
        wait_until(lambda: router.poll() is not None or probes(url, ROUTER) == {200})
        assert router.returncode is None
        yield stack.enter_context(openai.OpenAI(base_url=f"{url}/v1", api_key="secret", max_retries=0)), replicas


@pytest.fixture(scope="module")
def fleet(smol_q8):
    with routed(smol_q8) as fleet:
        yield fleet


def opening(topic):
    return [{"role": "system", "content": f"{topic}: " * 12}, {"role": "user", "content": "Say more."}]


def ask(client, messages, **settings):
    return client.chat.completions.create(model="any", messages=messages, **{"max_tokens": 4, **settings})


@pytest.mark.filterwarnings("ignore:deprecated")
def test_the_openai_client_works_through_the_router(fleet):
    client, _ = fleet
    france = {"model": "any", "temperature": 0}
    question = [{"role": "user", "content": "What is the capital of France?"}]
    whole = ask(client, question, temperature=0, max_tokens=8).choices[0].message.content
    chunks = ask(client, question, temperature=0, max_tokens=8, stream=True)
    assert "Paris" in whole
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == whole
    assert client.responses.create(**france, input=question[0]["content"], max_output_tokens=8).output_text == whole
    assert "Paris" in client.completions.create(**france, prompt="The capital of France is").choices[0].text
    assert len(client.embeddings.create(model="", input="Paris").data[0].embedding) == 576
    message = {"messages": question, "max_tokens": 8, **france}
    assert (
        call(f"http://127.0.0.1:{client.base_url.port}", "/v1/messages", message).json()["content"][0]["text"] == whole
    )
    assert [model.owned_by for model in client.models.list()] == ["ingle"]


def test_each_conversation_stays_on_the_replica_that_holds_its_prefix(fleet):
    client, _ = fleet
    chats = [opening("Rivers"), opening("Mountains")]
    # An idle router sends every new prefix to the same replica, so the second comes while the first keeps that busy.
    with ask(client, chats[0], stream=True, max_tokens=900, extra_body={"ignore_eos": True}) as busy:
        homes = [next(busy).model, ask(client, chats[1]).model]
    assert sorted(homes) == ["a", "b"]
    earlier = [ask(client, chat) for chat in chats]
    for _ in range(3):
        for chat, reply in zip(chats, earlier, strict=True):
            chat += [reply.choices[0].message.to_dict(), {"role": "user", "content": "Go on."}]
        later = [ask(client, chat) for chat in chats]
        assert [reply.model for reply in later] == homes
        for before, after in zip(earlier, later, strict=True):
            assert after.usage.prompt_tokens_details.cached_tokens >= before.usage.prompt_tokens
        earlier = later


def test_a_seeded_request_gives_the_same_reply_from_either(fleet):
    client, replicas = fleet

    def choices(client, seed):
        return ask(client, opening("Seas"), seed=seed, temperature=1.5, max_tokens=12, logprobs=True).choices

    through_router = choices(client, 7)
    for url, _ in replicas.values():
        assert choices(client.with_options(base_url=f"{url}/v1"), 7) == through_router
    assert choices(client, 8) != through_router


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_serving_goes_on_when_a_replica_stops(smol_q8, how):
    with routed(smol_q8, "--api-key", "secret") as (client, replicas):
        with pytest.raises(openai.AuthenticationError):
            ask(client.with_options(api_key="wrong"), opening("Lakes"))
        settings = {"temperature": 1, "seed": 3, "max_tokens": 24, "extra_body": {"ignore_eos": True}}
        stream = ask(client, opening("Lakes"), stream=True, **settings)
        home = next(stream).model
        _, process = replicas[home]
        getattr(process, how)()
        if how == "terminate":
            drained = "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
            assert process.wait() == 0
        process.wait()
        moved = ask(client, opening("Lakes"), **settings)
        assert {moved.model, ask(client, opening("Hills")).model} == set(replicas) - {home}
        if how == "terminate":
            assert moved.choices[0].message.content == drained


def test_render_gives_the_tokens_that_the_request_is_run_as(server):
    def tokens(text):
        return call(server, "/tokenize", {"content": text}).json()["tokens"]

    chat = {"messages": opening("Woods"), "tools": [{"type": "function", "function": {"name": "look"}}]}
    expected = {"token_ids": tokens(call(server, "/apply-template", chat).json()["prompt"])}
    assert call(server, "/v1/chat/completions/render", chat).json() == expected
    response = {"input": chat["messages"], "tools": [{"type": "function", "name": "look"}]}
    assert call(server, "/v1/responses/render", response).json() == expected
    rendered = call(server, "/v1/completions/render", {"prompt": ["One", "Two words"]}).text
    assert yaml.safe_load(rendered) == [{"token_ids": tokens("One")}, {"token_ids": tokens("Two words")}]
    for route, field in [("chat/completions", "messages"), ("completions", "prompt"), ("responses", "input")]:
        for value in (7, []):
            refused = call(server, f"/v1/{route}/render", {field: value})
            assert (refused.status, refused.json()["error"]["param"]) == (400, field)


def test_the_gauges_follow_the_queue_and_the_pages_in_use(smol_q8):
    with serve_process(smol_q8, "-np", 1, "-c", 1024, "-t", 1) as (url, _):

        def gauges():
            found = metrics(url)
            assert found['vllm:cache_config_info{block_size="16",num_gpu_blocks="64"}'] == 1
            names = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
            return [found[f"vllm:{name}"] for name in names]

        assert (gauges(), probes(url, REPLICA)) == ([0, 0, 0], {200})
        with contextlib.closing(events(url, "/v1/completions", {**ENDLESS, "prompt": [5] * 64, "n": 3})) as stream:
            next(stream)
            wait_until(lambda: gauges()[:2] == [1, 2])
            assert 64 / 1024 <= gauges()[2] <= 1
            assert probes(url, REPLICA) == {200}
        # The prompt's pages are kept, but any request may take them.
        wait_until(lambda: gauges() == [0, 0, 0])


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifest_matches_kubernetes_schemas(version):
    for part in MANIFEST:
        assert kubernetes_validate.validate(part, version, strict=True) == version


def test_the_manifests_router_looks_for_its_replicas():
    router, [replica] = parse_router_args(ROUTER_CONTAINER["args"]), REPLICA["spec"]["containers"]
    assert router.selector == REPLICA["metadata"]["labels"]
    assert router.service_discovery_port == replica["ports"][0]["containerPort"] == int(replica["args"][-1])
    assert router.port == ROUTER_CONTAINER["ports"][0]["containerPort"]


def test_a_rollout_waits_as_long_as_a_replica_may_take_to_start():
    probe = REPLICA["spec"]["containers"][0]["startupProbe"]
    assert MANIFEST[0]["spec"]["progressDeadlineSeconds"] > probe["periodSeconds"] * probe["failureThreshold"]
