"""Every architecture: llama.cpp computes the same from the file that ingle converts, and real weights run rightly.

The tiny models are those of crates/models/tests/fixtures, which `cargo test` compares with `transformers`.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gguf import GGUFReader
from sentence_transformers.sentence_transformer.modules import Dense, Pooling
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModel, AutoTokenizer

from llama_embedding import llama_embeddings
from other_converters import FORMS, dequantized_nvfp4, nvfp4, rewrite
from programs import DATA, download, ingle, run
from real_weights import matches_transformers
from weights import write_weights

EXPECTED = Path(__file__).parent.parent / "crates/models/tests/fixtures/expected"
CASES = [json.loads(line) for file in sorted(EXPECTED.glob("*.jsonl")) for line in file.read_bytes().splitlines()]
CASES = {case["name"]: case for case in CASES if not case["unlike_llama_cpp"]}
HEADS = {head["name"]: head for head in json.loads((EXPECTED / "heads.json").read_bytes())}
TEXT = (DATA / "wikitext-2-eval.txt").read_text(encoding="utf-8")[:1500]
# The mean KL divergence between the two programs' predictions stays below this, and a wrong detail goes far above.
DIVERGENCE = 1e-5


def converted(case: dict, folder: Path, *flags: str) -> Path:
    """The model as an F32 file, with a token for each byte."""
    tokenizer = ByteLevelBPETokenizer()
    special = ["<s>", *case.get("special_tokens", [])]
    tokenizer.train_from_iterator([TEXT], vocab_size=260, special_tokens=special, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "<s>"}))
    (folder / "config.json").write_text(json.dumps(case["config"]))
    write_weights(folder, case["shapes"], case["gains"])
    ingle("convert", folder, "--outfile", folder / "model.gguf", "--outtype", "f32", *flags)
    return folder / "model.gguf"


def scoring_flags(file: Path) -> list[object]:
    """llama.cpp rounds a context up to a multiple of 256, and chooses Phi-3's factors by that."""
    text = file.with_name("text.txt")
    text.write_text(TEXT, encoding="utf-8")
    saved = file.with_name("saved.logits")
    return ["-m", file, "-f", text, "-c", 256, "-b", 256, "--chunks", 1, "-t", 1, "--kl-divergence-base", saved]


def save_llama_cpps_predictions(file: Path, *flags: str) -> None:
    run("llama-perplexity", *scoring_flags(file), *flags, "--no-warmup", "-fit", "off", "-fa", "off")


def perplexity_ratio_and_divergence(file: Path, *flags: str) -> list[float]:
    report = ingle("perplexity", *scoring_flags(file), *flags, "--kl-divergence")
    return [float(re.search(rf"{label}\s*: *(\S+)", report)[1]) for label in (r"/PPL\(base\)", "Mean    KLD")]


def assert_both_predict_alike(file: Path, allowed: float = DIVERGENCE) -> None:
    save_llama_cpps_predictions(file)
    ratio, divergence = perplexity_ratio_and_divergence(file)
    print(f"The perplexities are in the ratio {ratio}, and the divergence is {divergence}")
    assert ratio == pytest.approx(1, abs=allowed**0.5 / 3)
    assert divergence < allowed


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["second"] is None])
def test_llama_cpp_predicts_the_same_from_a_converted_file(name: str, tmp_path: Path) -> None:
    # Each program rounds in its own way what it multiplies with quantized weights.
    assert_both_predict_alike(converted(CASES[name], tmp_path), 1e-3 if "MXFP4" in name else DIVERGENCE)


@pytest.mark.parametrize("name", [name for name, head in HEADS.items() if "config" not in head and name in CASES])
def test_llama_cpp_predicts_the_same_from_a_file_of_a_model_with_an_mtp_head(name: str, tmp_path: Path) -> None:
    case = CASES[name] | {"shapes": CASES[name]["shapes"] | HEADS[name]["shapes"]}
    # The installed llama.cpp is older than its support for the heads of `deepseek2`, `qwen3next` and Nemotron.
    keeps_head = "kv_lora_rank" not in case["config"] and not name.startswith(("Qwen3-Next", "Nemotron"))
    file = converted(case, tmp_path, *([] if keeps_head else ["--no-mtp"]))
    assert any(tensor.name.endswith(".nextn.eh_proj.weight") for tensor in GGUFReader(file).tensors) == keeps_head
    assert_both_predict_alike(file)


@pytest.mark.parametrize("form", FORMS)
def test_both_read_other_converters_files_alike(form: str, tmp_path: Path) -> None:
    name, change = FORMS[form]
    file = converted(CASES[name], tmp_path)
    rewrite(file, change)
    assert_both_predict_alike(file)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("Llama", "--rope-freq-base 700 --rope-freq-scale 0.25"),
        ("Llama", "--rope-scale 2 --yarn-attn-factor 1.5"),
        ("Qwen 3", "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 64"),
        ("Qwen 3", "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 128 --yarn-beta-fast 4 --yarn-beta-slow 2"),
        ("Qwen 3", "--rope-scale 4 --yarn-orig-ctx 128 --yarn-ext-factor 0.5"),
        ("YaRN", "--rope-scaling none"),
        ("YaRN", "--rope-scaling linear"),
        ("Llama 3 RoPE", "--rope-scaling yarn --rope-scale 2"),
        ("Gemma 3", "--rope-freq-base 700 --rope-scale 3"),
        ("DeepSeek V2 Lite", "--rope-scale 16"),
        ("Qwen 3 MoE", "--override-kv qwen3moe.expert_used_count=int:1"),
    ],
)
def test_overrides_mean_what_they_do_in_llama_cpp(name: str, flags: str, tmp_path: Path) -> None:
    file = converted(CASES[name], tmp_path)
    save_llama_cpps_predictions(file, *flags.split())
    assert perplexity_ratio_and_divergence(file, *flags.split())[1] < DIVERGENCE
    assert perplexity_ratio_and_divergence(file)[1] > 10 * DIVERGENCE


@pytest.mark.parametrize("name", ["Qwen 3", "Qwen 3 MoE"])
def test_nvfp4_with_scales_is_what_gguf_dequantizes_and_what_llama_cpp_runs(name: str, tmp_path: Path) -> None:
    file = converted(CASES[name], tmp_path)
    floats = Path(shutil.copy(file, tmp_path / "floats.gguf"))
    rewrite(file, nvfp4)
    rewrite(floats, dequantized_nvfp4)
    # Each program rounds in its own way what it multiplies with quantized weights.
    assert_both_predict_alike(file, 3e-3)
    save_llama_cpps_predictions(floats)
    assert perplexity_ratio_and_divergence(file)[1] < 3e-3
    ingle("quantize", "--allow-requantize", file, tmp_path / "widened.gguf", "F32")
    assert perplexity_ratio_and_divergence(tmp_path / "widened.gguf")[1] < DIVERGENCE


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("Gemma 3", "gemma3.rope.freq_base_swa", 100),
        ("gpt-oss", "gpt-oss.attention.sliding_window", 12),
        ("Ministral 3", "mistral3.attention.temperature_scale", 0.25),
        ("MPT", "mpt.attention.max_alibi_bias", 7),
        ("Granite 4-H", "granitehybrid.rope.scaling.finetuned", "true"),
    ],
)
def test_that_comparison_shows_a_wrong_detail(name: str, key: str, value: float | str, tmp_path: Path) -> None:
    file = converted(CASES[name], tmp_path)
    save_llama_cpps_predictions(file)
    ingle("gguf", "set", file, key, value)
    assert perplexity_ratio_and_divergence(file)[1] > 10 * DIVERGENCE


def assert_both_embed_alike(file: Path) -> None:
    text, flags = "Bees gather nectar and fan it in the comb.", ["-m", str(file), "--pooling", "mean", "-t", "1"]
    ours = ingle("embed", *flags, "-p", text, "--embd-normalize", -1, "--embd-output-format", "array")
    np.testing.assert_allclose(json.loads(ours), llama_embeddings([text], flags), atol=0.003)


@pytest.mark.parametrize("name", ["XLM-RoBERTa", "RoBERTa", "nomic-bert", "nomic-bert, resaved", "ModernBERT"])
def test_llama_cpp_embeds_the_same_from_a_converted_file(name: str, tmp_path: Path) -> None:
    assert_both_embed_alike(converted(CASES[name], tmp_path))


def test_llama_cpp_embeds_the_same_with_nomics_experts_if_their_bias_is_zero(tmp_path: Path) -> None:
    assert_both_embed_alike(converted(CASES["nomic-bert MoE"] | {"gains": {"experts.bias": 0}}, tmp_path))


def test_llama_cpp_embeds_the_same_with_embeddinggemmas_dense_modules(tmp_path: Path) -> None:
    torch.manual_seed(0)
    modules = {"1_Pooling": Pooling(64), "2_Dense": Dense(64, 96, False, None), "3_Dense": Dense(96, 64, False, None)}
    for name, module in modules.items():
        (tmp_path / name).mkdir()
        module.save(str(tmp_path / name))
    listed = [{"type": f"sentence_transformers.models.{name[2:]}", "path": name} for name in modules]
    (tmp_path / "modules.json").write_text(json.dumps(listed))
    file = converted(CASES["EmbeddingGemma"], tmp_path)
    assert {"dense_2.weight", "dense_3.weight"} < {tensor.name for tensor in GGUFReader(file).tensors}
    assert_both_embed_alike(file)


def test_gpt2_matches_transformers() -> None:
    assert matches_transformers("openai-community/gpt2")


def test_xlm_roberta_matches_transformers() -> None:
    folder, text = download("FacebookAI/xlm-roberta-base"), "Crème brûlée à Zürich, 東京で寿司, и чай с мёдом."
    with torch.no_grad():
        states = AutoModel.from_pretrained(folder)(**AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt"))
    flags = ["--pooling", "mean", "--embd-normalize", -1, "--embd-output-format", "array"]
    difference = np.abs(json.loads(ingle("embed", folder, "-p", text, *flags)) - states[0].mean(1).numpy()).max()
    print(f"The vectors differ by {difference:.5f} at most")
    assert difference < 0.002
