"""ingle and llama.cpp make and read each other's quantized models, importance matrices and saved logits."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFReader
from safetensors.numpy import save_file
from tokenizers import ByteLevelBPETokenizer

from programs import DATA, ingle, run

TEXT = DATA / "wikitext-2-eval.txt"
WIDTH = 256
VOCABULARY = 301
# llama-quantize makes all but the last two. Q2_0 is newer than the pinned llama.cpp.
TYPES = (
    "F32 F16 BF16 Q8_0 Q6_K Q5_K_M Q5_K_S Q5_1 Q5_0 Q4_K_M Q4_K_S Q4_1 Q4_0 IQ4_NL IQ4_XS Q3_K_L Q3_K_M Q3_K_S IQ3_M "
    "IQ3_S IQ3_XS IQ3_XXS Q2_K Q2_K_S IQ2_M IQ2_S IQ2_XS IQ2_XXS IQ1_M IQ1_S TQ2_0 TQ1_0 Q1_0 MXFP4_MOE MXFP4 NVFP4"
)
SHARED_TYPES = TYPES.split()[:-2]


def make_model(folder: Path, experts: int) -> Path:
    """A seeded one-layer Mixtral as an F16 file. With two experts, rounding cannot change which ones are chosen."""
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train([str(TEXT)], vocab_size=VOCABULARY, special_tokens=["<s>"], show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "<s>"}))
    config = {
        "model_type": "mixtral",
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_local_experts": experts,
        "num_experts_per_tok": 2,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
    }
    (folder / "config.json").write_text(json.dumps(config))
    layer = {f"self_attn.{name}_proj": WIDTH // share for name, share in [("q", 1), ("k", 2), ("v", 2), ("o", 1)]}
    layer |= {f"block_sparse_moe.experts.{expert}.w{part}": WIDTH for expert in range(experts) for part in (1, 2, 3)}
    layer["block_sparse_moe.gate"] = experts
    rows = {f"model.layers.0.{name}": count for name, count in layer.items()}
    rows |= {"model.embed_tokens": VOCABULARY, "lm_head": VOCABULARY}
    random = np.random.default_rng(0)
    tensors = {name: random.normal(0, WIDTH**-0.5, (count, WIDTH)) for name, count in rows.items()}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[f"model.{name}"] = random.uniform(0.5, 1.5, WIDTH)
    weights = {f"{name}.weight": values.astype(np.float16) for name, values in tensors.items()}
    save_file(weights, folder / "model.safetensors")
    ingle("convert", folder, "--outfile", folder / "model.gguf")
    ingle("gguf", "set", folder / "model.gguf", "tokenizer.ggml.add_bos_token", "true")
    return folder / "model.gguf"


def text_flags(model: Path, chunks: int = 2) -> list[object]:
    return ["-m", model, "-f", TEXT, "-c", 64, "-b", 64, "--chunks", chunks, "-t", 1]


def llama_perplexity(*flags: object) -> str:
    """Its stdout, whose last lines it often loses as it exits."""
    return run("llama-perplexity", "--no-warmup", "-fit", "off", *flags).decode()


def number(label: str, output: str) -> float:
    found = re.search(re.escape(label) + r"\s*(-?[\d.]+)", output)
    assert found, output
    return float(found[1])


def tensors_of(file: Path) -> dict[str, np.ndarray]:
    return {tensor.name: tensor.data for tensor in GGUFReader(file).tensors}


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return make_model(tmp_path_factory.mktemp("model"), experts=2)


@pytest.fixture(scope="module")
def imatrix(model: Path) -> Path:
    file = model.with_name("imatrix.gguf")
    ingle("imatrix", *text_flags(model), "-o", file)
    return file


def assert_both_predict_alike(file: Path) -> None:
    saved = file.with_suffix(".logits")
    llama_perplexity(*text_flags(file), "--kl-divergence-base", saved)
    ours = ingle("perplexity", *text_flags(file), "--kl-divergence-base", saved, "--kl-divergence")
    assert number("PPL =", ours) == pytest.approx(number("Mean PPL(base):", ours), rel=0.01)
    assert number("Mean    KLD:", ours) < 1e-3


@pytest.mark.parametrize("kind", TYPES.split())
def test_llama_cpp_runs_each_type_that_we_write(model: Path, imatrix: Path, kind: str, tmp_path: Path) -> None:
    ingle("quantize", "--imatrix", imatrix, model, tmp_path / "ours.gguf", kind)
    assert_both_predict_alike(tmp_path / "ours.gguf")


@pytest.mark.parametrize("kind", SHARED_TYPES)
def test_we_run_each_type_that_llama_cpp_writes_and_choose_its_formats(
    model: Path, imatrix: Path, kind: str, tmp_path: Path
) -> None:
    file = tmp_path / "theirs.gguf"
    run("llama-quantize", "--imatrix", imatrix, model, file, kind, 1)
    assert_both_predict_alike(file)
    listing = ingle("quantize", "--dry-run", "--imatrix", imatrix, model, kind)
    ours = dict(re.findall(r"^(\S+) .*-> (\w+)", listing, re.MULTILINE))
    assert ours == {tensor.name: tensor.tensor_type.name for tensor in GGUFReader(file).tensors}


def test_both_programs_cut_and_score_a_text_alike(model: Path, tmp_path: Path) -> None:
    # llama.cpp runs on past the second chunk, so that its running figures for that chunk are safely printed.
    ours, theirs = ingle("perplexity", *text_flags(model)), llama_perplexity(*text_flags(model, 100))
    assert number("PPL =", ours) == pytest.approx(number("[2]", theirs), rel=1e-3)

    ingle("perplexity", *text_flags(model, 100), "--kl-divergence-base", tmp_path / "ours")
    ingle("quantize", model, tmp_path / "small.gguf", "Q2_K")
    flags = [*text_flags(tmp_path / "small.gguf"), "--kl-divergence-base", tmp_path / "ours", "--kl-divergence"]
    second = next(line for line in llama_perplexity(*flags).splitlines() if line.split()[:1] == ["2"])
    _, _, divergence, *_ = re.findall(r"([\d.]+) ±", second)
    assert number("Mean    KLD:", ingle("perplexity", *flags)) == pytest.approx(float(divergence), rel=0.01)


def test_our_importance_equals_llama_cpps_in_both_its_forms(tmp_path: Path) -> None:
    model = make_model(tmp_path, experts=4)
    ingle("imatrix", *text_flags(model), "-o", tmp_path / "ours.gguf")
    ours = tensors_of(tmp_path / "ours.gguf")
    for form in ("gguf", "dat"):
        file, read = tmp_path / f"theirs.{form}", tmp_path / "read.gguf"
        run("llama-imatrix", *text_flags(model), "-o", file, "--output-format", form, "--no-ppl")
        ingle("quantize", "--imatrix", file, model, tmp_path / "small.gguf", "IQ2_XS")
        ingle("imatrix", "--in-file", file, "-o", read)
        theirs = tensors_of(read)
        assert theirs.keys() == ours.keys()
        for sums in (name for name in ours if name.endswith(".in_sum2")):
            counts = sums.replace(".in_sum2", ".counts")
            expected = (theirs[sums] / theirs[counts]).ravel()
            np.testing.assert_allclose((ours[sums] / ours[counts]).ravel(), expected, rtol=0.02, err_msg=sums)


def test_llama_cpp_merges_our_shards(model: Path, tmp_path: Path) -> None:
    first = ingle("gguf", "split", model, tmp_path / "part", "--split-max-tensors", 5).splitlines()[0]
    run("llama-gguf-split", "--merge", first, tmp_path / "whole.gguf")
    np.testing.assert_equal(tensors_of(tmp_path / "whole.gguf"), tensors_of(model))
