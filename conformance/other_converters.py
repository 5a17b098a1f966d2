"""Turns a file that ingle converted into one as llama.cpp's converter writes it, or once did."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType, GGUFReader, GGUFValueType, GGUFWriter, dequantize
from numpy.typing import NDArray

from weights import seeded


@dataclass
class Contents:
    """Keys are named without their architecture. A tensor of bytes holds NVFP4 blocks."""

    keys: dict[str, tuple[Any, list[GGUFValueType]]]
    tensors: dict[str, NDArray[Any]]

    def remove(self, *keys: str) -> None:
        for key in keys:
            del self.keys[key]

    def layers(self) -> list[str]:
        return [f"blk.{layer}." for layer in range(self.keys["block_count"][0])]


def rewrite(file: Path, change: Callable[[Contents], None]) -> None:
    """Drops the keys that are ingle's own, and makes one `change` more."""
    reader = GGUFReader(file)
    architecture = reader.fields.pop("general.architecture").contents()
    fields = [field for name, field in reader.fields.items() if "GGUF." not in name and ".ingle." not in name]
    keys = {field.name.removeprefix(f"{architecture}."): (field.contents(), field.types) for field in fields}
    contents = Contents(keys, {tensor.name: np.array(tensor.data) for tensor in reader.tensors})
    change(contents)
    writer = GGUFWriter(file, architecture)
    for key, (value, types) in contents.keys.items():
        name = key if key.startswith(("general.", "tokenizer.")) else f"{architecture}.{key}"
        writer.add_key_value(name, value, *types)
    for name, values in contents.tensors.items():
        writer.add_tensor(name, values, raw_dtype=GGMLQuantizationType.NVFP4 if values.dtype == np.uint8 else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def plain(contents: Contents) -> None:
    contents.keys.pop("attention.scale", None)


def first_gemma2(contents: Contents) -> None:
    contents.remove("attention.scale", "attention.sliding_window", "attention.sliding_window_pattern")
    contents.remove("attn_logit_softcapping", "final_logit_softcapping", "rope.freq_base", "rope.dimension_count")


def largest_gemma(layers: int) -> Callable[[Contents], None]:
    """It is known by its depth. The added layers change the state little, so that rounding does not grow."""

    def deepen(contents: Contents) -> None:
        first = {name[6:]: values for name, values in contents.tensors.items() if name.startswith("blk.0.")}
        for layer in range(len(contents.layers()), layers):
            for name, values in first.items():
                contents.tensors[f"blk.{layer}.{name}"] = values / 32 if name.startswith("post_") else values
        contents.keys["block_count"] = layers, [GGUFValueType.UINT32]
        contents.keys.pop("rope.freq_base_swa", None)
        contents.remove("attention.scale", "attention.sliding_window_pattern")

    return deepen


def fused_delta_projection(contents: Contents) -> None:
    """The first files of Qwen3-Next keep a folder's matrix, which has q, k, v and the gate for each key head."""
    key_heads, key_size = contents.keys["ssm.group_count"][0], contents.keys["ssm.state_size"][0]
    qkv, gate = (contents.tensors.pop(f"blk.0.{name}.weight") for name in ("attn_qkv", "attn_gate"))
    parts = [*np.split(qkv, [key_heads * key_size, 2 * key_heads * key_size]), gate]
    by_head = np.concatenate([part.reshape(key_heads, -1, gate.shape[1]) for part in parts], axis=1)
    contents.tensors["blk.0.ssm_in.weight"] = by_head.reshape(-1, gate.shape[1])


def split_experts(contents: Contents) -> None:
    for layer in contents.layers():
        halves = np.split(contents.tensors.pop(f"{layer}ffn_gate_up_exps.weight"), 2, axis=1)
        contents.tensors |= {f"{layer}ffn_gate_exps.weight": halves[0], f"{layer}ffn_up_exps.weight": halves[1]}


def joined_attention(contents: Contents) -> None:
    for layer in contents.layers():
        for suffix in ("weight", "bias"):
            parts = [contents.tensors.pop(f"{layer}attn_{part}.{suffix}") for part in "qkv"]
            contents.tensors[f"{layer}attn_qkv.{suffix}"] = np.concatenate(parts)


def log_multiplier(contents: Contents) -> None:
    contents.remove("rope.scaling.attn_factor")
    contents.keys["rope.scaling.yarn_log_multiplier"] = 1.0, [GGUFValueType.FLOAT32]


def positions_and_biases(contents: Contents) -> None:
    width, added = contents.keys["embedding_length"][0], {}
    contents.keys["attention.max_alibi_bias"] = 0.0, [GGUFValueType.FLOAT32]
    added["position_embd.weight"] = [contents.keys["context_length"][0], width]
    for layer in contents.layers():
        added |= {f"{layer}{name}.bias": [width] for name in ("attn_norm", "attn_output", "ffn_norm", "ffn_down")}
    contents.tensors |= {name: seeded(name, shape, 1) for name, shape in added.items()}


def first_qwen2(contents: Contents) -> None:
    contents.remove("attention.key_length", "attention.value_length", "rope.dimension_count")


def joined_experts(contents: Contents) -> None:
    for layer in contents.layers():
        parts = [contents.tensors.pop(f"{layer}ffn_{part}_exps.weight") for part in ("gate", "up")]
        contents.tensors[f"{layer}ffn_gate_up_exps.weight"] = np.concatenate(parts, axis=1)
    contents.remove("attention.recurrent_layers")


def first_deepseek(contents: Contents) -> None:
    """One matrix gives the keys and values of every head."""
    for layer in contents.layers():
        keys, values = (contents.tensors.pop(f"{layer}attn_{part}_b.weight") for part in "kv")
        contents.tensors[f"{layer}attn_kv_b.weight"] = np.vstack([*np.concatenate([keys.swapaxes(1, 2), values], 1)])
    for key in ("attention.key_length", "attention.value_length"):
        contents.keys[key] = contents.keys.pop(f"{key}_mla")
    contents.keys["attention.head_count_kv"] = contents.keys["attention.head_count"]
    contents.remove("expert_gating_func", "expert_weights_norm", "rope.scaling.attn_factor")


def guessing_layer(contents: Contents) -> None:
    width = contents.keys["embedding_length"][0]
    added = {"eh_proj": [width, 2 * width], "enorm": [width], "hnorm": [width]}
    contents.tensors |= {f"blk.2.{name[6:]}": values for name, values in contents.tensors.items() if "blk.1." in name}
    contents.tensors |= {f"blk.2.nextn.{name}.weight": seeded(name, shape, 1) for name, shape in added.items()}
    contents.keys |= {"block_count": (3, [GGUFValueType.UINT32]), "nextn_predict_layers": (1, [GGUFValueType.UINT32])}


def granite4_micro(contents: Contents) -> None:
    """The converter of the hybrid models writes it, with the keys of the Mamba layers that it does not have."""
    heads = [contents.keys["attention.head_count_kv"][0]] * len(contents.layers())
    contents.keys["attention.head_count_kv"] = heads, [GGUFValueType.ARRAY, GGUFValueType.INT32]
    contents.keys["rope.scaling.finetuned"] = True, [GGUFValueType.BOOL]
    sizes = {"expert_count": 0, "expert_used_count": 0, "expert_shared_feed_forward_length": 96}
    sizes |= {"ssm.conv_kernel": 4, "ssm.state_size": 256, "ssm.group_count": 1, "ssm.inner_size": 128}
    contents.keys |= {key: (size, [GGUFValueType.UINT32]) for key, size in sizes.items()}


def nemotron_experts(contents: Contents) -> None:
    """That the router is a sigmoid follows from the architecture."""
    contents.remove("expert_gating_func", "expert_group_used_count", "leading_dense_block_count")


def without_rope(contents: Contents) -> None:
    contents.keys["rope.scaling.finetuned"] = False, [GGUFValueType.BOOL]


def nvfp4(contents: Contents) -> None:
    """Random blocks for each matrix that they fit, with a scale for it or each expert that gives it its former size."""
    random = np.random.default_rng(1)
    for name, values in list(contents.tensors.items()):
        if values.ndim == 1 or values.shape[-1] % 64 or not name.startswith("blk.") or "ffn_gate_inp" in name:
            continue
        blocks = random.integers(0, 256, (*values.shape[:-1], values.shape[-1] // 64, 36), dtype=np.uint8)
        blocks[..., :4] = random.integers(0x68, 0x7F, blocks[..., :4].shape)
        contents.tensors[name] = blocks.reshape(*values.shape[:-1], -1)
        spread = dequantize(contents.tensors[name], GGMLQuantizationType.NVFP4).std()
        scales = values.std() / spread * random.uniform(0.5, 1.5, values.shape[:-2] or 1)
        contents.tensors[name.replace(".weight", ".scale")] = scales.astype(np.float32)
        contents.tensors[name.replace(".weight", ".input_scale")] = np.full_like(scales, 0.01, dtype=np.float32)


def dequantized_nvfp4(contents: Contents) -> None:
    """The model that `nvfp4` makes, as plain floats."""
    nvfp4(contents)
    for name in [name.removesuffix(".scale") for name in contents.tensors if name.endswith(".scale")]:
        del contents.tensors[f"{name}.input_scale"]
        values = dequantize(contents.tensors[f"{name}.weight"], GGMLQuantizationType.NVFP4)
        scales = contents.tensors.pop(f"{name}.scale")
        contents.tensors[f"{name}.weight"] = values * scales.reshape(*values.shape[:-2], 1, 1)


# Each with the fixture that it starts from.
FORMS: dict[str, tuple[str, Callable[[Contents], None]]] = {
    "the first Qwen 2": ("Qwen 2", first_qwen2),
    "Qwen 3.5 with joined experts": ("Qwen 3.5 MoE, resaved", joined_experts),
    "the first Qwen3-Next": ("Qwen3-Next", fused_delta_projection),
    "the first DeepSeek V2": ("DeepSeek V2 Lite", first_deepseek),
    "GLM-4 MoE with its guessing layer": ("GLM-4 MoE", guessing_layer),
    "the first Gemma 2": ("Gemma 2", first_gemma2),
    "Gemma 2 27B": ("Gemma 2", largest_gemma(46)),
    "Gemma 3": ("Gemma 3", plain),
    "Gemma 3 27B": ("Gemma 3", largest_gemma(62)),
    "Gemma 4 with gates apart": ("Gemma 4 with experts and other senses", split_experts),
    "Phi-2 with one attention matrix": ("Phi-2", joined_attention),
    "Ministral 3": ("Ministral 3", log_multiplier),
    "Granite 4.0 Micro": ("Granite", granite4_micro),
    "Nemotron 3": ("Nemotron 3 with latent experts", nemotron_experts),
    "Granite without RoPE": ("Granite", without_rope),
    "SmolLM3": ("SmolLM3", plain),
    "MPT with learned positions and biases": ("MPT", positions_and_biases),
}
