"""SmolVLM-256M against `transformers` in float32, and llama.cpp with the projectors that ingle converts."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from calls import call
from generate_images import test_image as varied_image
from llama_embedding import ask, llama_server
from programs import INGLE, ingle, run
from serving import serve
from smolvlm import QUESTION, draw_sign, link_model
from test_architectures import EXPECTED, converted


def test_prompt_pixels_embeddings_and_greedy_answer_match_transformers(tmp_path: Path) -> None:
    """The embeddings reach about 100. Their tolerances allow for F16 keys and values, and 16-bit products."""
    model, sign = link_model(tmp_path / "model"), draw_sign(tmp_path / "sign.png")
    processor, image = AutoProcessor.from_pretrained(model, backend="pil"), Image.open(sign)
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}
    prompt = processor.apply_chat_template([message], add_generation_prompt=True)
    inputs = processor(text=prompt, images=[image], return_tensors="pt")
    theirs, embeddings = AutoModelForImageTextToText.from_pretrained(model, dtype=torch.float32), []
    theirs.model.connector.register_forward_hook(lambda _module, _inputs, output: embeddings.append(output))
    answer = theirs.generate(**inputs, do_sample=False, max_new_tokens=16)[0, inputs["input_ids"].shape[1] :]

    (tmp_path / "rgb").write_bytes(image.tobytes())
    printed = run(INGLE.parent / "examples/encode_image", model, *image.size, tmp_path).decode()
    layout = printed.replace("#", "<image>")
    assert prompt.replace("<image>", layout) == processor.decode(inputs["input_ids"][0])
    # Squares of 4 x 4 patches, of 16 x 16 pixels each.
    pixels = inputs["pixel_values"].reshape(-1, 3, 8, 4, 16, 8, 4, 16).permute(0, 2, 5, 3, 6, 1, 4, 7)
    assert np.abs(np.fromfile(tmp_path / "pixels", "<f4") - pixels.flatten().numpy()).max() < 1e-6
    difference = np.abs(np.fromfile(tmp_path / "embeddings", "<f4") - embeddings[0].flatten().numpy())
    print(
        f"embeddings of up to {embeddings[0].abs().max():.0f} differ by {difference.mean():.5f},"
        f" and {difference.max():.4f} at most"
    )
    assert difference.mean() < 0.002
    assert difference.max() < 0.05

    ours = ingle("chat", model, "--image", sign, "-p", QUESTION, "--temp", 0, "-n", 16)
    assert ours.strip() == processor.decode(answer, skip_special_tokens=True).strip()
    assert "road closed" in ours.lower()


def tiny(name: str) -> dict:
    cases = json.loads((EXPECTED / "images.json").read_bytes())
    return next(case for case in cases if case["name"] == name)


def converted_with_projector(case: dict, folder: Path, kind: str) -> tuple[Path, Path]:
    text, projector = converted(case, folder), folder / "mmproj.gguf"
    (folder / "preprocessor_config.json").write_text(json.dumps(case["config"]["preprocessor"]))
    ingle("convert", folder, "--mmproj", "--outtype", kind, "-o", projector)
    return text, projector


def test_llama_cpp_predicts_the_same_after_an_image_with_pixtral(tmp_path: Path) -> None:
    case = tiny("pixtral") | {"special_tokens": ["[IMG_BREAK]", "[IMG_END]"]}
    assert_both_predict_alike_after_an_image(case, 40, tmp_path)


def test_llama_cpp_predicts_the_same_after_an_image_with_qwen25_vl(tmp_path: Path) -> None:
    """Its windows always have 112 pixels a side."""
    case = tiny("qwen25vl")
    case["config"]["vision_config"]["window_size"] = 112
    case["config"]["preprocessor"]["size"]["longest_edge"] = 4096
    assert_both_predict_alike_after_an_image(case, 136, tmp_path)


def test_llama_cpp_predicts_the_same_after_an_image_with_glm_ocrs_projector(tmp_path: Path) -> None:
    """It norms the patch embeddings, as `transformers` does not. That cancels out if the layers add nothing to them."""
    gains = {"attn.proj": 0} | {f"blocks.{layer}.mlp": 0 for layer in range(3)}
    assert_both_predict_alike_after_an_image(tiny("glm-ocr") | {"gains": gains}, 40, tmp_path)


def assert_both_predict_alike_after_an_image(case: dict, width: int, tmp_path: Path) -> None:
    """The `width` must be one that needs no resizing."""
    text, projector = converted_with_projector(case, tmp_path, "f32")
    varied_image(width, 24).save(tmp_path / "image.png")
    url = "data:image/png;base64," + base64.b64encode((tmp_path / "image.png").read_bytes()).decode()
    content = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}]
    request = {"messages": [{"role": "user", "content": content}], "max_tokens": 1, "temperature": 0}
    # llama.cpp gives no probabilities with a token that is a part of a character, so the reply is made a letter.
    request |= {"logprobs": True, "top_logprobs": 5, "logit_bias": {"40": 100}}
    (tmp_path / "chat.jinja").write_text("{{ messages[0].content | trim }} So")
    flags = ["-m", str(text), "--mmproj", str(projector), "--chat-template-file", str(tmp_path / "chat.jinja")]
    with llama_server([*flags, "-t", "1", "-fa", "off"]) as address:
        theirs = json.loads(ask(address, "POST", "/v1/chat/completions", json.dumps(request)))
    with serve(*flags[1:]) as server:
        ours = call(server, "/v1/chat/completions", request).json()

    assert ours["usage"]["prompt_tokens"] == theirs["usage"]["prompt_tokens"]
    likeliest = [reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"] for reply in (ours, theirs)]
    found, expected = ([token["logprob"] for token in tokens] for tokens in likeliest)
    np.testing.assert_allclose(found, expected, atol=0.005)


@pytest.mark.parametrize("name", ["llava", "llava-next", "gemma3", "gemma4", "qwen3vl", "qwen35"])
def test_llama_cpp_takes_an_image_with_each_familys_converted_files(name: str, tmp_path: Path) -> None:
    """It resizes images in its own way, so its numbers are no oracle. SmolVLM is in llama_cpp_vision.py."""
    text, projector = converted_with_projector(tiny(name), tmp_path, "f16")
    Image.new("RGB", (32, 16), "gold").save(tmp_path / "gold.png")
    flags = ["--image", tmp_path / "gold.png", "-p", "Hi", "--ignore-eos", "--chat-template", "chatml"]
    # Token 33 is an A. On a busy machine, the last token may be missing from what the program prints.
    flags += ["-n", 400, "-c", 1024, "--logit-bias", "33+100", "-t", 1, "--no-warmup", "-fit", "off"]
    assert b"AAAA" in run("llama-mtmd-cli", "-m", text, "--mmproj", projector, *flags)
