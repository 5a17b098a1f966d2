"""Ollama's clients against ingle, serving a store that Ollama itself has made."""

import hashlib
import io
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import ollama
import pydantic
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool
from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM
from PIL import Image, ImageDraw, ImageFont

import real_ollama
from calls import call, wait_until
from programs import INGLE, download, ingle
from scripted import Step, calling, thinking, write_model
from serving import serve, serve_process

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SYSTEM = "You are Quill, a terse assistant."
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
SCRIPT = [
    Step("Weather", thinking("A tool knows.") + calling("weather", city="Oslo") + calling("weather", city="Lima")),
    Step(["sleet in Oslo", "sun in Lima"], "Pack both."),
]


class Capital(pydantic.BaseModel, extra="forbid"):
    city: str = pydantic.Field(max_length=20)
    is_large: bool


def weather(city: str) -> str:
    """Tells the weather.

    Args:
        city: Where.
    """
    return {"Oslo": "sleet", "Lima": "sun"}[city] + f" in {city}"


def digests(folder):
    return {file: hashlib.sha256(file.read_bytes()).digest() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def store(tmp_path_factory, smol_q8):
    """What `ollama create` makes of local files. No test may change it."""
    home = tmp_path_factory.mktemp("ollama")
    ingle("convert", download(MINILM), "--outtype", "f16", "-o", home / "minilm.gguf")
    ingle("convert", write_model(home / "scripted", SCRIPT), "--outtype", "f16", "-o", home / "scripted.gguf")
    with real_ollama.running(home) as running:
        running.create("smol:135m", f"FROM {smol_q8}\nPARAMETER temperature 0\nPARAMETER num_predict 30")
        running.create("quill", f'FROM smol:135m\nSYSTEM "{SYSTEM}"\nPARAMETER stop "Paris"\nPARAMETER num_ctx 2048')
        running.create("minilm", f"FROM {home / 'minilm.gguf'}")
        running.create("scripted", f"FROM {home / 'scripted.gguf'}\nPARAMETER temperature 0")
        listed = {model.model: model for model in ollama.Client(running.url).list().models}
    before = digests(running.store)
    yield running.store, listed
    assert digests(running.store) == before


@pytest.fixture(scope="module")
def environment(store, tmp_path_factory):
    return {"OLLAMA_MODELS": str(store[0]), "HF_HUB_CACHE": str(tmp_path_factory.mktemp("home") / "hub")}


@pytest.fixture(scope="module")
def url(environment):
    with serve("-t", 1, "--no-ui", env=environment) as url:
        yield url


@pytest.fixture
def client(url):
    return ollama.Client(url)


def test_the_store_is_listed_as_ollama_lists_it(client, store):
    def facts(model):
        return model.digest, model.size, model.details.family, model.details.quantization_level

    assert {it.model: facts(it) for it in client.list().models} == {name: facts(it) for name, it in store[1].items()}
    shown = client.show("quill")
    assert shown.capabilities == ["completion", "tools"]
    assert shown.modelinfo["llama.context_length"] == 8192
    assert 'stop                 "Paris"' in shown.parameters
    assert client.show("minilm").capabilities == ["embedding"]


def test_a_model_keeps_its_parameters_and_system_prompt_in_every_api(client, url, environment, monkeypatch):
    def prompt(*messages):
        return call(url, "/apply-template", {"model": "quill", "messages": [*messages, *QUESTION]}).json()["prompt"]

    assert SYSTEM in prompt()
    assert SYSTEM not in prompt({"role": "system", "content": "Be long."})
    stopped = client.chat("quill", QUESTION).message.content
    assert stopped
    assert client.chat("smol:135m", QUESTION).message.content.startswith(stopped + "Paris")
    through_openai = call(url, "/v1/chat/completions", {"model": "quill", "messages": QUESTION}).json()
    assert through_openai["choices"][0]["message"]["content"] == stopped
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert ingle("run", "QUILL", QUESTION[0]["content"]) == stopped + "\n"


def test_a_stream_joins_to_the_whole_reply(client):
    options = {"temperature": 1.0, "seed": 7, "top_k": 20.0, "num_predict": 12, "num_ctx": 4096, "num_gpu": 99}
    whole = client.chat("smol:135m", [{"role": "user", "content": "Tell a story."}], options=options, logprobs=True)
    *pieces, last = client.chat(
        "smol:135m", [{"role": "user", "content": "Tell a story."}], options=options, stream=True
    )
    assert "".join(it.message.content for it in [*pieces, last]) == whole.message.content
    assert not any(it.done for it in pieces)
    assert (last.done, last.done_reason, last.eval_count) == (True, "length", 12)
    assert "".join(it.token for it in whole.logprobs) == whole.message.content
    assert whole.total_duration > whole.eval_duration > 0


@pytest.mark.parametrize("stream", [False, True])
def test_the_client_calls_tools_and_gets_the_thinking(client, stream):
    def turn(messages):
        reply = client.chat("scripted", messages, tools=[weather], think=True, stream=stream)
        said = [it.message for it in (reply if stream else [reply])]
        calls = [call for it in said for call in it.tool_calls or []]
        content, thought = ("".join(getattr(it, part) or "" for it in said) for part in ["content", "thinking"])
        return ollama.Message(role="assistant", content=content, thinking=thought, tool_calls=calls)

    messages = [{"role": "user", "content": "Weather, please."}]
    asked = turn(messages)
    assert asked.thinking == "A tool knows."
    results = [
        {"role": "tool", "tool_name": "weather", "content": weather(**it.function.arguments)} for it in asked.tool_calls
    ]
    assert turn([*messages, asked, *results]).content == "Pack both."


def test_the_client_follows_a_schema(client):
    reply = client.chat("smol:135m", QUESTION, format=Capital.model_json_schema(), options={"num_predict": 80})
    Capital.model_validate_json(reply.message.content)
    assert client.generate("smol:135m", "Say hi in JSON.", format="json").response.lstrip().startswith("{")


def test_generate_goes_on_from_its_context_and_takes_a_raw_prompt(client):
    first = client.generate("smol:135m", "My name is Zoë.")
    turns = [("user", "My name is Zoë."), ("assistant", first.response), ("user", "What is my name?")]
    as_chat = client.chat("smol:135m", [{"role": role, "content": text} for role, text in turns])
    assert client.generate("smol:135m", "What is my name?", context=first.context).response == as_chat.message.content
    assert "Paris" in client.generate("smol:135m", "The capital of France is", raw=True).response


def test_the_client_embeds_and_a_long_text_is_cut(client, url):
    texts = ["A cat sat.", "word " * 2000]
    vectors = np.array(client.embed("minilm", texts).embeddings)
    expected = call(url, "/v1/embeddings", {"model": "minilm", "input": texts, "truncate": True}).json()["data"]
    assert np.array_equal(vectors, [it["embedding"] for it in expected])
    older = np.array(client.embeddings("minilm", texts[0]).embedding)
    assert older / np.linalg.norm(older) == pytest.approx(vectors[0], abs=1e-6)
    with pytest.raises(ollama.ResponseError, match="context holds"):
        client.embed("minilm", texts, truncate=False)


def test_langchain_chats_calls_tools_follows_a_schema_and_embeds(url):
    chat = ChatOllama(model="smol:135m", base_url=url, num_predict=80, validate_model_on_init=True)
    answer = chat.invoke("What is the capital of France?")
    assert "Paris" in answer.content
    assert answer.usage_metadata["output_tokens"] > 0
    assert isinstance(chat.with_structured_output(Capital).invoke("Name a capital."), Capital)
    assert "Paris" in OllamaLLM(model="smol:135m", base_url=url).invoke("What is the capital of France?")

    agent = ChatOllama(model="scripted", base_url=url, reasoning=True).bind_tools([tool(weather)])
    question = HumanMessage("Weather, please.")
    asked = agent.invoke([question])
    assert asked.additional_kwargs["reasoning_content"] == "A tool knows."
    results = [ToolMessage(weather(**it["args"]), tool_call_id=it["id"]) for it in asked.tool_calls]
    assert agent.invoke([question, asked, *results]).content == "Pack both."

    embedder = OllamaEmbeddings(model="minilm", base_url=url)
    scores = np.array(embedder.embed_documents(["Stocks fell.", "A kitten naps."])) @ embedder.embed_query("cat")
    assert scores[1] > scores[0] + 0.2


def test_ollamas_command_line_lists_shows_runs_and_stops(url, tmp_path):
    def command(*arguments):
        return real_ollama.command_line(url, tmp_path, *arguments)

    assert {"smol:135m", "quill:latest"} < {line.split()[0] for line in command("list").splitlines()}
    assert SYSTEM in command("show", "quill")
    assert "Paris" in command("run", "smol:135m", "What is the capital of France?")
    assert len(json.loads(command("run", "minilm", "A cat."))) == 384
    assert "smol:135m" in command("ps")
    command("stop", "smol:135m")
    assert "smol:135m" not in command("ps")


def test_keep_alive_unloads_a_model_once_it_is_idle(client):
    def loaded():
        return [model.model for model in client.ps().models]

    assert client.generate("scripted", keep_alive=-1).done_reason == "load"
    assert "scripted:latest" in loaded()
    client.chat("scripted", [{"role": "user", "content": "Weather, please."}], keep_alive="200ms")
    wait_until(lambda: "scripted:latest" not in loaded())


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("chat", {"model": "smol", "messages": QUESTION}, 404, "not found. Did you mean smol:135m?"),
        ("chat", {"model": "../blobs", "messages": QUESTION}, 404, "not found"),
        ("chat", {"model": "minilm", "messages": QUESTION}, 400, "not generate"),
        ("chat", {"model": "quill", "messages": QUESTION, "options": {"top_p": "all"}}, 400, "options.top_p"),
        ("chat", {"model": "quill", "messages": QUESTION, "format": "xml"}, 400, "format"),
        ("chat", {"model": "quill", "messages": QUESTION, "keep_alive": "soon"}, 400, "keep_alive"),
        ("chat", {"model": "quill", "messages": [QUESTION[0] | {"images": ["AAAA"]}]}, 400, "images[0]"),
        ("generate", {"model": "quill", "prompt": "a", "context": [1, 2]}, 400, "context"),
        ("generate", {"model": "quill", "prompt": "a", "suffix": "b"}, 400, "fill in the middle"),
        ("pull", {"model": "qwen3"}, 403, "--manage-models"),
        ("create", {"model": "a"}, 404, "no route"),
    ],
)
def test_an_error_is_one_text(url, path, body, status, words):
    answer = call(url, f"/api/{path}", body)
    assert answer.status == status
    assert words in answer.json()["error"]


def test_a_chat_that_outgrows_the_context_loses_its_oldest_turns(smol_q8):
    old = [{"role": "user", "content": "word " * 300}, {"role": "assistant", "content": "Yes."}]
    with serve(smol_q8, "-c", 256, "-n", 8, "--temp", 0) as url:
        client = ollama.Client(url)
        assert client.chat("any", old + QUESTION).message == client.chat("any", QUESTION).message
        assert call(url, "/api/chat", {"messages": old + QUESTION, "truncate": False}).status == 400


def test_the_client_sends_an_image():
    sign = Image.new("RGB", (384, 128), "white")
    ImageDraw.Draw(sign).text((20, 30), "ROAD CLOSED", "black", ImageFont.load_default(48))
    sign.save(file := io.BytesIO(), "PNG")
    with serve(download("HuggingFaceTB/SmolVLM-256M-Instruct"), "--image-max-tokens", 64) as url:
        client = ollama.Client(url)
        message = {"role": "user", "content": "What does the sign say?", "images": [file.getvalue()]}
        assert "vision" in client.show("any").capabilities
        reply = client.chat("any", [message], options={"temperature": 0, "num_predict": 12})
        assert "road closed" in reply.message.content.lower()


@pytest.fixture
def library(store):
    """A stand-in for Ollama's library, which has the store's models. It lists the requests that it gets."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["authorization"]))
            _, _, namespace, model, kind, name = self.path.split("/")
            manifest = store[0] / "manifests/registry.ollama.ai" / namespace / model / name
            file = manifest if kind == "manifests" else store[0] / "blobs" / name.replace(":", "-")
            body = file.read_bytes() if file.exists() else b""
            self.send_response(200 if file.exists() else 404)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_run_fetches_a_name_from_the_library_once(library, tmp_path, monkeypatch):
    address, requests = library
    for name, value in {
        "INGLE_OLLAMA_LIBRARY": address,
        "HF_HUB_CACHE": tmp_path / "hub",
        "HF_ASSETS_CACHE": tmp_path,
        "HF_TOKEN": "hf_x",
    }.items():
        monkeypatch.setenv(name, str(value))
    assert "Paris" in ingle("run", "smol:135m", "What is the capital of France?")
    assert requests
    assert all(authorization is None for _, authorization in requests)
    requests.clear()
    assert "Paris" in ingle("run", "smol:135m", "What is the capital of France?")
    assert not requests

    ingle("pull", "quill")
    assert ingle("show", "quill", "--system") == SYSTEM + "\n"
    missing = subprocess.run([INGLE, "run", "quil", "Hi"], capture_output=True, text=True)
    assert missing.returncode == 1
    assert "Did you mean quill:latest?" in missing.stderr
    # The two share their weights, which go with the last of them.
    ingle("rm", "smol:135m")
    assert ingle("run", "quill", "What is the capital of France?").strip()
    ingle("rm", "quill")
    assert not list(tmp_path.rglob("sha256-*"))


def test_requests_pull_and_delete_only_in_ingles_own_cache(library, store, tmp_path):
    theirs = tmp_path / "ollama"
    (theirs / "manifests/registry.ollama.ai/library").mkdir(parents=True)
    (theirs / "blobs").symlink_to(store[0] / "blobs")
    for name, text in [
        ("kept", (store[0] / "manifests/registry.ollama.ai/library/minilm/latest").read_text()),
        ("torn", "{"),
    ]:
        (theirs / "manifests/registry.ollama.ai/library" / name).mkdir()
        (theirs / "manifests/registry.ollama.ai/library" / name / "latest").write_text(text)
    environment = {
        "INGLE_OLLAMA_LIBRARY": library[0],
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_ASSETS_CACHE": str(tmp_path),
        "OLLAMA_MODELS": str(theirs),
    }
    with serve_process("--manage-models", env=environment) as (url, _):
        client = ollama.Client(url)
        steps = list(client.pull("scripted", stream=True))
        assert steps[-1].status == "success"
        assert steps[-2].completed == steps[-2].total
        assert {model.model for model in client.list().models} == {"kept:latest", "scripted:latest"}
        real_ollama.command_line(url, tmp_path, "pull", "minilm")
        assert client.embed("minilm", "A cat.").embeddings == client.embed("kept", "A cat.").embeddings
        for action, name, words in [(client.pull, "nothing", "not found"), (client.delete, "kept", "only read")]:
            with pytest.raises(ollama.ResponseError, match=words):
                action(name)
        with pytest.raises(ollama.ResponseError, match="torn/latest"):
            client.show("torn")
        client.delete("scripted")
        client.delete("minilm")
        assert [model.model for model in client.list().models] == ["kept:latest"]
