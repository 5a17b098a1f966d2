"""An agent's prompt is computed once, whatever else the server is asked, and across a restart."""

import json
import shutil

import pytest

from programs import INGLE, SMOL, download, ingle
from replay import Trie, ratio, replay, report
from test_architectures import CASES
from weights import write_weights

# As Qwen's do, it shows reasoning only since the user's last message, so each of those rewrites the round before it.
TEMPLATE = """\
{% set round = namespace(start=0) %}
{% for message in messages %}{% if message.role == 'user' %}{% set round.start = loop.index %}{% endif %}{% endfor %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{% if loop.first %}{% for tool in tools or [] %}{{ tool | tojson }}
{% endfor %}{% endif %}
{% if message.reasoning_content and loop.index > round.start %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{ message.content }}{% for call in message.tool_calls or [] %}
<tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
ARCHITECTURES = {"plain": "Qwen 3", "windowed": "Gemma 3", "recurrent": "Qwen 3.5"}


def write_model(kind, folder):
    """A tiny model of this kind with SmolLM2's vocabulary, as a file that llama.cpp loads too."""
    case = CASES[ARCHITECTURES[kind]]
    smol = download(SMOL)
    size = json.loads((smol / "config.json").read_text())["vocab_size"]
    config = case["config"] | {"vocab_size": size, "max_position_embeddings": 32768}
    if kind == "windowed":
        config["sliding_window"] = 1024
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(smol / "tokenizer.json", folder)
    tokens = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps({**tokens, "chat_template": TEMPLATE}))
    tables = {name: [size, config["hidden_size"]] for name in case["shapes"] if "embed" in name or "lm_head" in name}
    write_weights(folder, case["shapes"] | tables, case["gains"])
    ingle("convert", folder, "--outfile", folder / "model.gguf", "--outtype", "f32")
    return folder / "model.gguf"


def test_a_shared_prefix_is_counted_once():
    trie = Trie()
    assert [trie.insert(tokens) for tokens in [[1, 2, 3], [1, 2, 3, 4], [1, 5, 3], [1, 2]]] == [3, 1, 2, 0]


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_little_but_the_distinct_tokens_is_computed(kind, tmp_path):
    command = [INGLE, "serve", write_model(kind, tmp_path), "--prefix-cache-dir", tmp_path / "prefixes"]
    counts = replay(command, turns=12)
    assert 1 <= ratio(counts) <= 1.05, report(counts)


def test_the_count_shows_what_a_restart_loses_without_the_disk(tmp_path):
    counts = replay([INGLE, "serve", write_model("plain", tmp_path)], turns=2)
    assert ratio(counts) > 1.5, report(counts)
