"""Beam search and log probabilities against `transformers` in float32."""

import json
from typing import Any

import pytest
import torch
from tokenizers import Tokenizer
from transformers import LlamaForCausalLM

from programs import SMOL, download, ingle

CHAT = (
    "<|im_start|>system\nAnswer in a few words.<|im_end|>\n"
    "<|im_start|>user\nSay hello.<|im_end|>\n<|im_start|>assistant\n"
)
# <|endoftext|> and <|im_end|>, which both end a reply in ingle.
ENDS = [0, 2]


@pytest.fixture(scope="module")
def oracle() -> LlamaForCausalLM:
    return LlamaForCausalLM.from_pretrained(download(SMOL), dtype=torch.float32)


def encode(text: str) -> list[int]:
    return list(Tokenizer.from_file(str(download(SMOL) / "tokenizer.json")).encode(text).ids)


def scored(prompt: str, *flags: object) -> list[dict[str, Any]]:
    return [json.loads(line) for line in ingle("complete", download(SMOL), "-p", prompt, *flags).splitlines()]


@pytest.mark.parametrize(
    ("prompt", "beams", "penalty", "ends"),
    [("The old lighthouse keeper", 4, 1.0, False), (CHAT, 3, 1.0, True), (CHAT, 3, 2.0, False)],
    ids=["text", "ended early", "longer for the penalty"],
)
def test_beams_equal_transformers(
    oracle: LlamaForCausalLM, prompt: str, beams: int, penalty: float, ends: bool
) -> None:
    tokens = encode(prompt)
    settings = {"num_beams": beams, "length_penalty": penalty, "max_new_tokens": 20, "eos_token_id": ENDS}
    expected = oracle.generate(torch.tensor([tokens]), do_sample=False, **settings)[0, len(tokens) :].tolist()
    lines = scored(prompt, "-n", 20, "--beams", beams, "--length-penalty", penalty, "--logprobs", 1)
    assert [line["token"] for line in lines] == expected
    assert (expected[-1] in ENDS) == ends
    assert prompt == CHAT or any(line["token"] != line["top"][0]["token"] for line in lines), "greedy would pass"


def test_log_probabilities_match_transformers(oracle: LlamaForCausalLM) -> None:
    lines = scored(CHAT, "-n", 8, "--seed", 1, "--logprobs", 3, "--prompt-logprobs")
    tokens = encode(CHAT)[:1] + [line["token"] for line in lines]
    assert tokens[: 1 + sum(line["prompt"] for line in lines)] == encode(CHAT)
    with torch.no_grad():
        expected = oracle(torch.tensor([tokens[:-1]])).logits[0].log_softmax(-1)
    for line, row in zip(lines, expected, strict=True):
        assert line["logprob"] == pytest.approx(row[line["token"]].item(), abs=0.05)
        assert [entry["logprob"] for entry in line["top"]] == pytest.approx(row.topk(3).values.tolist(), abs=0.05)
