"""LoRA adapters against `peft` in float32, and those that must be refused."""

import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from numpy.typing import NDArray
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

from programs import INGLE, SMOL, download, ingle, run

TOKENS = [(index * index * 7 + index * 31 + 5) % 260 for index in range(24)]
TINY = {"vocab_size": 260, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "initializer_range": 0.1}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
STACKS = {"target_modules": ["q_proj"], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}


def load(base: Path) -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)


def tiny(folder: Path, model_type: str = "llama", **changes: object) -> Path:
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **TINY | changes)).save_pretrained(folder)
    return folder


def adapt(base: Path, folder: Path, spread: float = 0.1, **settings: object) -> PeftModel:
    """Saves a random adapter in `folder`, and gives the adapted model."""
    model = get_peft_model(load(base), LoraConfig(**{"r": 3, "lora_alpha": 5, "target_modules": LINEAR} | settings))
    torch.manual_seed(len(folder.name))
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            torch.nn.init.normal_(parameter, std=spread)
    model.save_pretrained(folder)
    return model


def our_logits(base: Path, *adapters: tuple[Path, float]) -> NDArray[np.float32]:
    flags = [word for adapter in adapters for word in ("--lora-scaled", *adapter)]
    return np.frombuffer(run(INGLE.parent / "examples/logits", base, *flags, *TOKENS), "<f4").reshape(len(TOKENS), -1)


def assert_matches(model: PeftModel, base: Path, *adapters: tuple[Path, float]) -> None:
    with torch.no_grad():
        expected = model.eval()(torch.tensor([TOKENS])).logits[0].numpy()
    difference, effect = np.abs(our_logits(base, *adapters) - expected), np.abs(our_logits(base) - expected).mean()
    print(f"off by {difference.mean():.5f} on average and {difference.max():.5f} at most; moved by {effect:.3f}")
    assert difference.mean() < min(0.005, effect / 100)
    assert difference.max() < 0.1


def refusal(base: Path, adapter: Path) -> str:
    command = [INGLE.parent / "examples/logits", base, "--lora-scaled", adapter, "1", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 1
    return result.stderr


def test_a_real_model_matches_peft_as_a_folder_and_as_gguf(tmp_path: Path, smol_f16: Path) -> None:
    patterns = {"rank_pattern": {"k_proj": 17}, "alpha_pattern": {r"layers\.1\d\.mlp\..*": 2, "v_proj": 11}}
    targets = [*LINEAR, "embed_tokens", "lm_head"]
    model = adapt(download(SMOL), tmp_path, 0.03, target_modules=targets, use_rslora=True, **patterns)
    for base in (download(SMOL), smol_f16):
        assert_matches(model, base, (tmp_path, 1))
    flags = ["complete", smol_f16, "-p", "Once upon a time", "-n", 12, "--temp", 0]
    assert ingle(*flags, "--lora", tmp_path) != ingle(*flags) == ingle(*flags, "--lora-scaled", f"{tmp_path}:0")


@pytest.mark.parametrize(
    ("model_type", "changes", "settings"),
    [
        ("llama", {"attention_bias": True, "head_dim": 24}, {"target_modules": [*LINEAR, "embed_tokens", "lm_head"]}),
        ("granite", {"embedding_multiplier": 3.0, "tie_word_embeddings": True}, {"target_modules": ["embed_tokens"]}),
        ("mixtral", EXPERTS, {"target_modules": ["w1", "w2", "w3", "gate"]}),
        ("granitemoe", EXPERTS, STACKS | {"alpha_pattern": {"down_proj": 9}}),
    ],
)
def test_each_architecture_matches_peft(tmp_path: Path, model_type: str, changes: dict, settings: dict) -> None:
    base = tiny(tmp_path / "base", model_type, **changes)
    assert_matches(adapt(base, tmp_path / "lora", **settings), base, (tmp_path / "lora", 1))


def test_several_adapters_add_up_by_their_scales(tmp_path: Path) -> None:
    base, first, second = tiny(tmp_path / "base"), tmp_path / "first", tmp_path / "second"
    adapt(base, first)
    adapt(base, second, r=8, target_modules=["q_proj", "down_proj"])
    model = PeftModel.from_pretrained(load(base), first, "first")
    model.load_adapter(second, "second")
    model.base_model.set_adapter(["first", "second"])
    for layer in (module for module in model.modules() if hasattr(module, "set_scale")):
        layer.set_scale("first", 0.5)
        layer.set_scale("second", -2.0)
    assert_matches(model, base, (first, 0.5), (second, -2))


def test_a_gguf_adapter_matches_peft_and_is_only_for_its_architecture(tmp_path: Path) -> None:
    base, file = tiny(tmp_path / "base"), tmp_path / "lora.gguf"
    model = adapt(base, tmp_path / "lora", target_modules=["v_proj", "down_proj"])
    writer, names = gguf.GGUFWriter(file, "llama"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 5)
    for name, values in load_file(tmp_path / "lora/adapter_model.safetensors").items():
        module, side, _ = name.removeprefix("base_model.model.").rsplit(".", 2)
        writer.add_tensor(f"{names.get_name(module)}.weight.{side.lower()}", values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_matches(model, base, (file, 1))
    assert "its architecture is llama" in refusal(tiny(tmp_path / "granite", "granite"), file)


def test_an_adapter_for_another_model_is_refused_with_the_reason(tmp_path: Path) -> None:
    base, inner, embeddings = tiny(tmp_path / "base"), tmp_path / "inner", tmp_path / "embeddings"
    adapt(base, inner, target_modules=["up_proj"])
    adapt(base, embeddings, target_modules=["embed_tokens"])
    for adapter, key, value, reason in [
        (inner, "intermediate_size", 128, "this model's is 128 "),
        (inner, "num_hidden_layers", 1, "blk.1.ffn_up.weight"),
        (embeddings, "vocab_size", 300, "model.embed_tokens is 260 "),
        (embeddings, "initializer_range", 0.5, "its copy of model.embed_tokens differs"),
    ]:
        assert reason in refusal(tiny(tmp_path / key, **{key: value}), adapter)


def test_what_is_not_plain_lora_is_refused_by_name(tmp_path: Path) -> None:
    base, config = tiny(tmp_path / "base"), tmp_path / "lora/adapter_config.json"
    adapt(base, config.parent)
    plain, expected = json.loads(config.read_bytes()), our_logits(base, (config.parent, 1))
    changes = {"use_dora": True, "modules_to_save": ["lm_head"], "init_lora_weights": "pissa", "peft_type": "IA3"}
    for key, value in changes.items():
        config.write_text(json.dumps(plain | {key: value}), encoding="utf-8")
        assert key in refusal(base, config.parent)
    config.write_text(json.dumps(plain, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert np.array_equal(our_logits(base, (config.parent, 1)), expected)
