"""Embedding and reranking against sentence-transformers, `transformers` and llama.cpp, and through OpenAI's client."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
import torch
from huggingface_hub import snapshot_download
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense
from transformers import AutoModel, AutoTokenizer

from calls import call
from llama_embedding import llama_embeddings
from programs import SMOL, download, ingle
from serving import serve

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MODERNBERT = "ibm-granite/granite-embedding-small-english-r2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How do bees make honey?"
TEXTS = [
    "The ferry to the island leaves at 7:45, weather permitting.",
    "Bees gather nectar, add enzymes to it, and fan it in the comb until it thickens into honey.",
    "Honey keeps for years in a closed jar.",
    "Crème brûlée à Zürich, 東京で寿司 🐝",
    "A hive has one queen and thousands of worker bees.",
    "fn main() { let total: u32 = (1..=10).sum(); }",
    "x",
    "The keeper lifted each frame and looked for the queen. " * 22,
]


def cosines(left: object, right: object) -> np.ndarray:
    return torch.cosine_similarity(torch.tensor(np.array(left)), torch.tensor(np.array(right))).numpy()


def embed(model: object, *flags: object) -> list[list[float]]:
    return json.loads(ingle("embed", model, "-p", "\n".join(TEXTS), "--embd-output-format", "array", *flags))


@pytest.fixture(scope="module")
def folder() -> Path:
    return Path(snapshot_download(EMBEDDER, allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture(scope="module")
def expected(folder: Path) -> np.ndarray:
    return SentenceTransformer(str(folder), device="cpu").encode(TEXTS)


@pytest.fixture(scope="module")
def embedder(folder: Path) -> Iterator[str]:
    with serve(folder, "--alias", "mini") as url:
        yield url


@pytest.fixture(scope="module")
def client(embedder: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{embedder}/v1", api_key="unused", max_retries=0)


@pytest.fixture(scope="module")
def reranker() -> Iterator[str]:
    with serve(download(RERANKER)) as url:
        yield url


def vectors(client: openai.OpenAI, texts: object, **options: object) -> list[list[float]]:
    data = client.embeddings.create(model="mini", input=texts, **options).data
    assert [item.index for item in data] == list(range(len(data)))
    return np.float32([item.embedding for item in data]).tolist()


def test_vectors_match_sentence_transformers(folder: Path, expected: np.ndarray) -> None:
    np.testing.assert_allclose(embed(folder), expected, atol=2e-4)


def test_modernbert_matches_sentence_transformers() -> None:
    """The last text is longer than the local layers' window."""
    folder = snapshot_download(MODERNBERT, allow_patterns=["*.json", "model.safetensors"])
    oracle = SentenceTransformer(folder, device="cpu").float()
    np.testing.assert_allclose(embed(folder), oracle.encode(TEXTS, normalize_embeddings=True), atol=5e-4)


def test_dense_modules_match_sentence_transformers(folder: Path, tmp_path: Path) -> None:
    torch.manual_seed(0)
    oracle = SentenceTransformer(str(folder), device="cpu")
    oracle = SentenceTransformer(modules=[*list(oracle)[:2], Dense(384, 96), Dense(96, 32, False, None)], device="cpu")
    oracle.save(str(tmp_path), create_model_card=False)
    np.testing.assert_allclose(embed(tmp_path, "--embd-normalize", -1), oracle.encode(TEXTS), atol=2e-4)


def test_a_hub_name_is_converted_with_its_settings(
    expected: np.ndarray, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("HF_HOME", os.fspath(tmp_path))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    assert cosines(embed(EMBEDDER), expected).min() >= 0.999
    with serve(EMBEDDER) as url:
        assert "holds 256" in call(url, "/v1/embeddings", {"input": "a " * 300}).text


def test_llama_cpp_gets_the_same_vectors_from_a_converted_file(folder: Path, tmp_path: Path) -> None:
    file = tmp_path / "mini.gguf"
    ingle("convert", folder, "--outfile", file, "--outtype", "f16")
    assert cosines(embed(file), llama_embeddings(TEXTS, ["-m", str(file), "-t", "1"])).min() >= 0.999


def test_a_decoder_gives_its_last_hidden_state(smol_f16: Path) -> None:
    model, tokenizer = (kind.from_pretrained(download(SMOL)) for kind in (AutoModel, AutoTokenizer))
    with torch.no_grad():
        states = model.float()(**tokenizer(TEXTS[1], return_tensors="pt")).last_hidden_state[0]
    found = ingle("embed", smol_f16, "-p", TEXTS[1], "--embd-normalize", -1, "--embd-output-format", "array")
    np.testing.assert_allclose(json.loads(found)[0], states[-1], atol=0.05)


def test_openais_client_gets_the_same_bits_in_every_form(
    client: openai.OpenAI, folder: Path, expected: np.ndarray
) -> None:
    # Unless told otherwise, the client asks for base64.
    together = vectors(client, TEXTS)
    assert cosines(together, expected).min() >= 0.999
    assert vectors(client, TEXTS, encoding_format="float") == together
    with ThreadPoolExecutor(len(TEXTS)) as pool:
        assert list(pool.map(lambda text: vectors(client, text)[0], TEXTS)) == together

    tokens = AutoTokenizer.from_pretrained(folder)(TEXTS).input_ids
    assert vectors(client, tokens) == together
    assert vectors(client, tokens[0]) == together[:1]
    reply = client.embeddings.create(model="mini", input=TEXTS, encoding_format="float")
    reply = openai.types.CreateEmbeddingResponse.model_validate(reply.to_dict())
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, tokens))


def test_fewer_dimensions_are_the_first_ones_at_length_one(client: openai.OpenAI, expected: np.ndarray) -> None:
    first = expected[0, :32]
    np.testing.assert_allclose(vectors(client, TEXTS[0], dimensions=32)[0], first / np.linalg.norm(first), atol=1e-3)


def test_a_chat_model_embeds_too(server: str) -> None:
    (item,) = call(server, "/v1/embeddings", {"input": TEXTS[0]}).json()["data"]
    assert len(item["embedding"]) == 576
    assert np.linalg.norm(item["embedding"]) == pytest.approx(1)


def test_the_native_route_gives_a_list_of_vectors_for_each_input(embedder: str, folder: Path) -> None:
    (pooled,) = json.loads(call(embedder, "/embedding", {"content": TEXTS[2], "embd_normalize": -1}).text)
    with serve(folder, "--pooling", "none") as url:
        first, second = json.loads(call(url, "/embeddings", {"input": ["x", TEXTS[2]]}).text)
        assert call(url, "/v1/embeddings", {"input": "x"}).status == 400
    assert (first["index"], second["index"], np.shape(first["embedding"])) == (0, 1, (3, 384))
    np.testing.assert_allclose(np.mean(second["embedding"], axis=0, keepdims=True), pooled["embedding"], atol=1e-5)


def test_documents_rank_as_in_sentence_transformers(reranker: str) -> None:
    ranks = CrossEncoder(str(download(RERANKER)), device="cpu").rank(QUERY, TEXTS)
    results = call(reranker, "/v1/rerank", {"query": QUERY, "documents": TEXTS}).json()["results"]
    assert [result["index"] for result in results] == [rank["corpus_id"] for rank in ranks]
    scores = [result["relevance_score"] for result in results]
    np.testing.assert_allclose(scores, [rank["score"] for rank in ranks], atol=0.005)

    request = {"query": QUERY, "documents": [{"text": text} for text in TEXTS], "top_n": 1, "return_documents": True}
    assert call(reranker, "/rerank", request).json()["results"] == [results[0] | {"document": {"text": TEXTS[1]}}]
    listed = json.loads(call(reranker, "/rerank", {"query": QUERY, "texts": TEXTS}).text)
    assert listed == [{"index": result["index"], "score": result["relevance_score"]} for result in results]


@pytest.mark.parametrize(
    ("fields", "length", "side"),
    [
        ({"truncate": True}, 256, "right"),
        ({"truncate": "START"}, 256, "left"),
        ({"truncate_prompt_tokens": -1}, 256, "right"),
        ({"truncate_prompt_tokens": 20}, 20, "right"),
        ({"truncate_prompt_tokens": 20, "truncation_side": "left"}, 20, "left"),
    ],
)
def test_a_long_text_is_cut_on_request_as_transformers_cuts_it(client, folder, fields, length, side) -> None:
    text = " ".join(TEXTS * 2)
    tokenizer = AutoTokenizer.from_pretrained(folder, truncation_side=side)
    kept = tokenizer(text, truncation=True, max_length=length)["input_ids"]
    whole = tokenizer(text)["input_ids"]
    assert len(whole) > len(kept) == length
    assert vectors(client, [text, whole], extra_body=fields) == vectors(client, [kept, kept])


def test_a_long_pair_is_cut_on_request_as_transformers_cuts_it(reranker: str) -> None:
    def scores(query: str, **fields: object) -> list[float]:
        results = call(reranker, "/v2/rerank", {"query": query, "documents": documents, **fields}).json()["results"]
        return [result["relevance_score"] for result in sorted(results, key=lambda result: result["index"])]

    documents = [TEXTS[1], " ".join(TEXTS * 2)]
    assert call(reranker, "/v2/rerank", {"query": QUERY, "documents": documents}).status == 400
    for query, length, fields in [(QUERY, 512, {"truncate": True}), (TEXTS[-1], 64, {"truncate_prompt_tokens": 64})]:
        oracle = CrossEncoder(str(download(RERANKER)), device="cpu", max_length=length)
        expected = oracle.predict([(query, text) for text in documents], activation_fn=torch.nn.Identity())
        np.testing.assert_allclose(scores(query, **fields), expected, atol=2e-3)
    # The query has six tokens, and there are three special ones.
    assert scores(QUERY, max_tokens_per_doc=11) == scores(QUERY, truncate_prompt_tokens=20)


@pytest.mark.parametrize(
    ("path", "body", "field", "words"),
    [
        ("/v1/embeddings", {}, "input", "required"),
        ("/v1/embeddings", {"input": []}, "input", "empty"),
        ("/v1/embeddings", {"input": ["a", None]}, "input[1]", "a text or a list of tokens"),
        ("/v1/embeddings", {"input": [[1, -2]]}, "input[0][1]", "-2"),
        ("/v1/embeddings", {"input": [101, 30522]}, "input", "knows only 30522"),
        # "Hello world" as LangChain sends it, in the ids of OpenAI's tokenizer.
        ("/v1/embeddings", {"input": [[9906, 1917]]}, "input", "check_embedding_ctx_length=False"),
        ("/v1/embeddings", {"input": "a", "truncate": "middle"}, "truncate", "START"),
        ("/v1/embeddings", {"input": "a", "truncate_prompt_tokens": 0}, "truncate_prompt_tokens", "1 or more"),
        ("/v1/embeddings", {"input": "a", "truncate_prompt_tokens": 2}, "input", "at least 3"),
        ("/v1/embeddings", {"input": ["a"] * 2049}, "input", "2048"),
        ("/v1/embeddings", {"input": ["a", "a " * 300]}, "input", "index 1 has 302 tokens, but the context holds 256"),
        ("/v1/embeddings", {"input": "a", "dimensions": 385}, "dimensions", "1 to 384"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "hex"}, "encoding_format", "base64"),
        ("/embedding", {"content": "a", "embd_normalize": -2}, "embd_normalize", "-1 or more"),
        ("/rerank", {"documents": ["a"]}, "query", "required"),
        ("/rerank", {"query": "a", "documents": ["a", 1]}, "documents[1]", "a string"),
        ("/rerank", {"query": "a", "documents": ["a"]}, "model", "does not rank"),
        ("/v1/completions", {"prompt": "a"}, "prompt", "is an encoder"),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}]}, "messages", "is an encoder"),
    ],
)
def test_a_mistake_is_a_400_that_names_the_field(embedder: str, path: str, body: dict, field: str, words: str) -> None:
    answer = call(embedder, path, body)
    assert (answer.status, answer.json()["error"]["param"]) == (400, field)
    assert words in answer.json()["error"]["message"]
