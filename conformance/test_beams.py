"""Beam search and log probabilities against `transformers` in float32."""

import json

import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from programs import SMOL, download, ingle

QUESTION = "<|im_start|>user\nName a planet with rings.<|im_end|>\n<|im_start|>assistant\n"
# <|endoftext|> and <|im_end|>, which both end a reply in ingle.
ENDS = [0, 2]


@pytest.fixture(scope="module")
def oracle():
    return AutoModelForCausalLM.from_pretrained(download(SMOL), dtype=torch.float32)


def encode(text):
    return Tokenizer.from_file(str(download(SMOL) / "tokenizer.json")).encode(text).ids


def scored(prompt, *flags):
    return [json.loads(line) for line in ingle("complete", download(SMOL), "-p", prompt, *flags).splitlines()]


@pytest.mark.parametrize(
    ("prompt", "beams", "penalty", "ends"),
    [("The old lighthouse keeper", 4, 1.0, False), (QUESTION, 3, 0.0, True), (QUESTION, 3, 1.0, True)],
)
def test_beams_equal_transformers(oracle, prompt, beams, penalty, ends):
    tokens = encode(prompt)
    settings = {"num_beams": beams, "length_penalty": penalty, "max_new_tokens": 20, "eos_token_id": ENDS}
    expected = oracle.generate(torch.tensor([tokens]), do_sample=False, **settings)[0, len(tokens) :].tolist()
    lines = scored(prompt, "-n", 20, "--beams", beams, "--length-penalty", penalty, "--logprobs", 1)
    assert [line["token"] for line in lines] == expected
    assert (expected[-1] in ENDS) == ends
    assert ends or any(line["token"] != line["top"][0]["token"] for line in lines), "greedy text would pass"


def test_log_probabilities_match_transformers(oracle):
    lines = scored(QUESTION, "-n", 8, "--seed", 1, "--logprobs", 3, "--prompt-logprobs")
    tokens = encode(QUESTION)[:1] + [line["token"] for line in lines]
    assert tokens[: 1 + sum(line["prompt"] for line in lines)] == encode(QUESTION)
    with torch.no_grad():
        expected = oracle(torch.tensor([tokens[:-1]])).logits[0].log_softmax(-1)
    for line, row in zip(lines, expected, strict=True):
        assert line["logprob"] == pytest.approx(row[line["token"]].item(), abs=0.05)
        assert [entry["logprob"] for entry in line["top"]] == pytest.approx(row.topk(3).values.tolist(), abs=0.05)
