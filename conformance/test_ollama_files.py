"""The files that Ollama's own converter writes give what the safetensors that they were made from give."""

import json
import re
import shutil

import numpy as np
import pytest
from transformers import AutoConfig
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

import real_ollama
from calls import call
from programs import DATA, INGLE, SMOL, download, ingle, our_logits, run
from serving import serve
from test_architectures import EXPECTED, converted

CASES = [json.loads(line) for file in sorted(EXPECTED.glob("*.jsonl")) for line in file.read_bytes().splitlines()]
CASES = {case["name"]: case for case in CASES}
IMAGES = {case["name"]: case for case in json.loads((EXPECTED / "images.json").read_bytes())}
TOKENS = list(range(5, 85, 2))
# Ollama's converter drops a setting in which no published model differs, so these have the published values.
GEMMA = {"query_pre_attn_scalar": 32, "rope_scaling": None, "rope_parameters": None}
GEMMA4 = {"preprocessor": {"max_soft_tokens": 280}, "vision_config": {"rms_norm_eps": 1e-6}}
CLIP = {"image_mean": OPENAI_CLIP_MEAN, "image_std": OPENAI_CLIP_STD}
# The published config has the text model's settings at its top.
QWEN25_VL = IMAGES["qwen25vl"]["config"]["text_config"] | {
    "model_type": "qwen2_5_vl",
    "rope_theta": 20.0,
    "rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]},
    "preprocessor": CLIP | {"min_pixels": 3136, "max_pixels": 12845056},
}
NEMOTRON_MOE = ["n_routed_experts", "num_experts_per_tok", "moe_intermediate_size"]
FAMILIES = [
    ("Llama 3 RoPE", "LlamaForCausalLM", {}),
    ("Qwen 2", "Qwen2ForCausalLM", {}),
    ("Gemma 2", "Gemma2ForCausalLM", GEMMA | {"rope_theta": 1e4}),
    ("Gemma 3", "Gemma3ForCausalLM", GEMMA),
    ("Gemma 4 with experts and other senses", "Gemma4ForConditionalGeneration", {}),
    (
        "gpt-oss in MXFP4",
        "GptOssForCausalLM",
        {"experts_per_token": 3, "initial_context_length": 64, "rope_scaling": {"truncate": False}},
    ),
    ("GLM-4.7-Flash", "Glm4MoeLiteForCausalLM", {}),
    ("GLM-OCR", "GlmOcrForConditionalGeneration", {}),
    ("LFM2", "Lfm2ForCausalLM", {}),
    ("LFM2 MoE", "Lfm2MoeForCausalLM", {}),
    ("Ministral 3", "Ministral3ForCausalLM", {}),
    ("Mistral Small 3.1", "Mistral3ForConditionalGeneration", {}),
    ("Nemotron-H", "NemotronHForCausalLM", dict.fromkeys(NEMOTRON_MOE, 0)),
    ("Nemotron 3 with latent experts", "NemotronHForCausalLM", {}),
    ("OLMo 3", "Olmo3ForCausalLM", {"rope_scaling": {"attention_factor": 1.2}}),
    ("Phi-4", "Phi3ForCausalLM", {}),
    ("qwen25vl", "Qwen2_5_VLForConditionalGeneration", QWEN25_VL),
    ("Qwen3-Next", "Qwen3NextForCausalLM", {}),
    ("Qwen3-VL MoE", "Qwen3VLMoeForConditionalGeneration", {}),
    ("Qwen 3.5 MoE with vision", "Qwen3_5MoeForConditionalGeneration", {}),
]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with real_ollama.running(tmp_path_factory.mktemp("ollama")) as running:
        yield running


def merged(defaults, given):
    both = defaults | given
    nested = [key for key in given if isinstance(given[key], dict) and isinstance(defaults.get(key), dict)]
    return both | {key: merged(defaults[key], given[key]) for key in nested}


def made_by_ollama(ollama, case, architecture, changes, folder):
    """Writes the case into `folder` with every default spelled out, as published configs have them."""
    config = merged(case["config"], changes)
    defaults = json.loads(AutoConfig.for_model(**json.loads(json.dumps(config))).to_json_string(use_diff=False))
    config = merged(defaults, config) | {"architectures": [architecture]}
    converted(case | {"config": config}, folder).unlink()
    (folder / "preprocessor_config.json").write_text(json.dumps(config.get("preprocessor", {})))
    return ollama.create("converted", f"FROM {folder}")


def assert_close(found, expected):
    assert np.abs(found - expected).max() < 2e-3 * np.abs(expected).max()


@pytest.mark.parametrize(("name", "architecture", "changes"), FAMILIES, ids=[family[0] for family in FAMILIES])
def test_a_family_gives_the_same_logits(ollama, name, architecture, changes, tmp_path):
    case = (CASES | IMAGES)[name]
    shapes = case["shapes"]
    # These stand for towers that the fixture does not have, and so have no names in Ollama.
    case = case | {"shapes": {key: shapes[key] for key in shapes if "audio" not in key and ".x." not in key}}
    file = made_by_ollama(ollama, case, architecture, changes, tmp_path)
    assert_close(our_logits(file, TOKENS), our_logits(tmp_path, TOKENS))


@pytest.mark.parametrize(
    ("name", "architecture", "changes"),
    [
        ("gemma3", "Gemma3ForConditionalGeneration", {"num_attention_heads": 4, "num_key_value_heads": 2}),
        ("gemma4", "Gemma4ForConditionalGeneration", GEMMA4),
        ("gemma4-large", "Gemma4ForConditionalGeneration", GEMMA4),
        ("glm-ocr", "GlmOcrForConditionalGeneration", {}),
        ("pixtral", "Mistral3ForConditionalGeneration", {"preprocessor": CLIP}),
        ("qwen25vl", "Qwen2_5_VLForConditionalGeneration", QWEN25_VL),
        ("qwen3vl", "Qwen3VLForConditionalGeneration", {}),
        ("qwen35", "Qwen3_5ForConditionalGeneration", {}),
    ],
)
def test_a_tower_within_the_file_gives_the_same_embeddings(ollama, name, architecture, changes, tmp_path):
    case = IMAGES[name]
    if name == "gemma3":
        # The published names, and the published mean, which Ollama's files leave out.
        shapes = {key.replace("vision_tower.", "vision_tower.vision_model."): it for key, it in case["shapes"].items()}
        case = case | {"shapes": shapes}
        changes = changes | {"preprocessor": {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}}
    file = made_by_ollama(ollama, case, architecture, changes, tmp_path)
    (tmp_path / "rgb").write_bytes(np.random.default_rng(0).bytes(3 * 24 * 16))

    def embeddings(projector):
        run(INGLE.parent / "examples/encode_image", projector, 24, 16, tmp_path)
        return np.fromfile(tmp_path / "embeddings", "<f4")

    assert_close(embeddings(file), embeddings(tmp_path))
    assert "vision" in ingle("show", file)


def test_real_weights_keep_their_tokens_and_their_answer(ollama, tmp_path):
    folder = shutil.copytree(download(SMOL), tmp_path / "smol")
    file = ollama.create("smol", f"FROM {folder}")
    text = (DATA / "wikitext-2-eval.txt").read_text(encoding="utf-8")[:3000] + "<|im_end|> Zoë 12345"
    assert ingle("tokenize", file, "-p", text, "--ids") == ingle("tokenize", folder, "-p", text, "--ids")
    assert "Paris" in ingle("chat", file, "What is the capital of France?", "--temp", 0, "-n", 20)


CITY = {"type": "string", "description": "Where.", "enum": ["Oslo", "Lima"]}
PARAMETERS = {"type": "object", "required": ["city"], "properties": {"city": CITY, "days": {"type": "integer"}}}
TOOL = {"type": "function", "function": {"name": "sky", "description": "Looks up.", "parameters": PARAMETERS}}
CALLS = [{"id": city, "function": {"name": "sky", "arguments": {"city": city, "days": 2}}} for city in ["Oslo", "Lima"]]
CHAT = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": "Hello."},
    {"role": "assistant", "content": "Hi."},
    {"role": "user", "content": "Rain?"},
    {"role": "assistant", "content": "", "tool_calls": CALLS},
    {"role": "tool", "content": "Sleet.", "tool_call_id": "Oslo"},
    {"role": "tool", "content": "Sun.", "tool_call_id": "Lima"},
    {"role": "assistant", "content": "Some."},
    {"role": "user", "content": "Thanks."},
]


@pytest.mark.parametrize(
    ("renderer", "parser"),
    [("gemma4-small", "gemma4"), ("gemma4-large", "gemma4"), ("glm-4.7", "glm-4.7"), ("lfm2", "lfm2-thinking")],
)
def test_a_model_without_a_template_gets_the_prompt_of_ollamas_renderer(ollama, renderer, parser, tmp_path):
    case = CASES["Llama"]
    file = converted(case | {"config": case["config"] | {"max_position_embeddings": 4096}}, tmp_path)
    ollama.create("rendered", f"FROM {file}\nTEMPLATE {{{{ .Prompt }}}}\nRENDERER {renderer}\nPARSER {parser}")
    with serve("rendered", env={"OLLAMA_MODELS": str(ollama.store)}) as url:
        for messages, tools, think in [(CHAT[1:2], [], False), (CHAT[:7], [TOOL], True), (CHAT, [TOOL], False)]:
            request = {"model": "rendered", "messages": messages, "tools": tools}
            theirs = call(ollama.url, "/api/chat", request | {"think": think, "_debug_render_only": True}).json()
            ours = call(url, "/apply-template", request | {"chat_template_kwargs": {"enable_thinking": think}}).json()
            expected = re.sub(r"^(<bos>|<\|startoftext\|>)", "", theirs["_debug_info"]["rendered_template"])
            assert ours["prompt"].removeprefix("<s>") == expected
