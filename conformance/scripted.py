"""Writes a tiny model that follows a script, for tests that need certain calls from any prompt.

The model follows each token of a reply with the next. Its template ends the prompt with a token that starts the reply
of the last step whose cue is in the conversation. So a reply proves that its cue reached the template.
"""

import itertools
import json
import re
import string
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

# It writes calls as Hermes does. It is as strict as Mistral's about turns, and as Qwen 3.5's about the rest.
TEMPLATE = """\
{% set state = namespace(turns=0, step=0) %}
{% set conversation %}
{% for message in messages %}
{% if message.role == 'system' and not loop.first %}{{ raise_exception('The system speaks first.') }}{% endif %}
{% if message.role == 'user' or (message.role == 'assistant' and not message.tool_calls) %}
{% if (message.role == 'user') != (state.turns is even) %}{{ raise_exception('Roles must alternate.') }}{% endif %}
{% set state.turns = state.turns + 1 %}
{% endif %}
<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{ message.content }}{% for call in message.tool_calls or [] %}
{% for name, value in call.function.arguments | items %}{% endfor %}
<tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% endset %}
{% if state.turns == 0 %}{{ raise_exception('There is no question.') }}{% endif %}
{% for cues in CUES %}
{% if not cues | reject('in', conversation) | list %}{% set state.step = loop.index0 %}{% endif %}
{% endfor %}
{% for tool in tools or [] %}{{ tool.function | tojson }}
{% endfor %}
{{ conversation }}<|im_start|>assistant
<|step{{ state.step }}|>"""
END = "<|im_end|>"


class Step(NamedTuple):
    """The cue is a text, or several that must all be there."""

    cue: str | list[str]
    reply: str


def calling(name: str, **arguments: object) -> str:
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def thinking(thought: str) -> str:
    return f"<think>\n{thought}\n</think>"


def cut(reply: str) -> list[str]:
    """A reply's tokens: its thinking, its text and each of its calls. No two in a script may be the same."""
    return [piece for piece in re.split(r"(?<=</think>)|(?=<tool_call>)", reply) if piece]


def write_model(folder: Path, script: Sequence[Step]) -> Path:
    """Fills `folder` and gives it back."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    replies = [[splitter.pre_tokenize_str(piece)[0][0] for piece in cut(step.reply)] for step in script]
    # Pairs of letters bring an agent's instructions nearer to the size that it expects them to have.
    merges = list(itertools.product(f"Ġ{string.ascii_lowercase}", string.ascii_lowercase))
    texts = [*alphabet, *map("".join, merges), *(piece for reply in replies for piece in reply)]
    assert len(set(texts)) == len(texts), "A token can have only one successor."
    tokenizer = Tokenizer(models.BPE({text: token for token, text in enumerate(texts)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    starts = [f"<|step{index}|>" for index in range(len(script))]
    tokenizer.add_special_tokens([AddedToken(text, special=True) for text in ["<|im_start|>", END, *starts]])

    chains = [[start, *reply, END] for start, reply in zip(starts, replies, strict=True)]
    links = [link for chain in chains for link in itertools.pairwise(chain)]
    width = 32 * (len(links) // 32 + 1)
    vocabulary = tokenizer.get_vocab()
    # Each link has a dimension of its own. The last dimension leads every other token to the end of the turn.
    embeddings = np.zeros((len(vocabulary), width), np.float32)
    head = np.zeros_like(embeddings)
    embeddings[:, -1] = 1
    head[vocabulary[END], -1] = 16
    for dimension, (token, successor) in enumerate(links):
        embeddings[vocabulary[token]] = np.eye(width)[dimension]
        head[vocabulary[successor], dimension] = 16
    ones = np.ones(width, np.float32)
    tensors = {"model.embed_tokens.weight": embeddings, "lm_head.weight": head, "model.norm.weight": ones}
    for name in ["input_layernorm", "post_attention_layernorm"]:
        tensors[f"model.layers.0.{name}.weight"] = ones
    for name in [*(f"self_attn.{part}" for part in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]:
        tensors[f"model.layers.0.{name}_proj.weight"] = np.zeros((width, width), np.float32)

    # The window keeps an agent's long prompt cheap.
    config = {"model_type": "mistral", "sliding_window": 32, "max_position_embeddings": 1 << 20}
    sizes = {"vocab_size": len(vocabulary), "hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1}
    heads = {"num_attention_heads": width // 32, "num_key_value_heads": width // 32}
    cues = [[cue] if isinstance(cue, str) else cue for cue, _ in script]
    template = TEMPLATE.replace("CUES", json.dumps(cues, ensure_ascii=False))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | sizes | heads))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END, "chat_template": template}))
    tokenizer.save(str(folder / "tokenizer.json"))
    save_file(tensors, folder / "model.safetensors")
    return folder
