"""Images as people have them: decoded as Pillow does, and read by SmolVLM-256M through the CLI, the APIs and the page.

With $INGLE_TEST_EVERY_FORM set, the model reads the sign in every form, and not just in one for each way in.
"""

import base64
import io
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anthropic
import httpx2
import numpy as np
import openai
import pillow_heif
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect, sync_playwright

from programs import INGLE, download, ingle
from serving import serve
from smolvlm import QUESTION, sign

FLAGS = ["--image-max-tokens", 64, "--temp", 0, "-n", 16]
NEW_SUBFILE_TYPE = 0x00FE
ORIENTATION = 0x0112

pillow_heif.register_heif_opener()


def saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation: int) -> Image.Exif:
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif


def ink() -> Image.Image:
    """Black everywhere, so that only its transparency shows the sign."""
    image = Image.new("RGBA", sign().size)
    image.putalpha(ImageOps.invert(sign().convert("L")))
    return image


QUICK: dict[str, Any] = {"enc_params": {"preset": "ultrafast"}}
FORMS = {
    "jpeg": saved(sign(), "JPEG", quality=90),
    "jpeg-turned": saved(sign().rotate(90, expand=True), "JPEG", quality=90, exif=turned(6)),
    "jpeg-mirrored": saved(ImageOps.mirror(sign()), "JPEG", quality=90, exif=turned(2)),
    "jpeg-cmyk": saved(sign().convert("CMYK"), "JPEG", quality=90),
    "jpeg-progressive": saved(sign(), "JPEG", quality=90, progressive=True),
    "jpeg-grey": saved(sign().convert("L"), "JPEG", quality=90),
    "png": saved(sign(), "PNG"),
    "png-transparent": saved(ink(), "PNG"),
    "png-palette": saved(ink().quantize(), "PNG"),
    "png-16-bit": saved(Image.fromarray(np.asarray(sign().convert("L"), np.uint16) * 257), "PNG"),
    "png-grey": saved(sign().convert("L"), "PNG"),
    "webp": saved(sign(), "WEBP"),
    "webp-lossless": saved(ink(), "WEBP", lossless=True),
    "gif": saved(sign(), "GIF", save_all=True, append_images=[sign("NO ENTRY")]),
    "bmp": saved(sign(), "BMP"),
    "tiff": saved(sign(), "TIFF"),
    "tiff-lzw-transparent": saved(ink(), "TIFF", compression="tiff_lzw"),
    "tiff-deflate-turned": saved(sign().rotate(90, expand=True), "TIFF", compression="tiff_deflate", exif=turned(6)),
    "tiff-cmyk": saved(sign().convert("CMYK"), "TIFF", compression="packbits"),
    "tiff-jpeg": saved(sign(), "TIFF", compression="jpeg"),
    "tiff-16-bit": saved(Image.fromarray(np.asarray(sign().convert("L"), np.uint16) * 257), "TIFF"),
    "tiff-fax": saved(sign().convert("1"), "TIFF", compression="group4"),
    "tiff-pages": saved(sign(), "TIFF", save_all=True, append_images=[sign("NO ENTRY")], compression="tiff_lzw"),
    "heic": saved(sign(), "HEIF", **QUICK),
    "heic-turned": saved(sign().rotate(90, expand=True), "HEIF", exif=turned(6).tobytes(), **QUICK),
    "heic-tiled": saved(sign(), "HEIF", tile_size=256, **QUICK),
    "heic-transparent": saved(ink(), "HEIF", **QUICK),
}


def forms(usual: str) -> list[str]:
    return list(FORMS) if os.environ.get("INGLE_TEST_EVERY_FORM") else [usual]


def url(file: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


def asking(*addresses: str) -> Any:
    images = [{"type": "image_url", "image_url": {"url": address}} for address in addresses]
    return {"role": "user", "content": [*images, {"type": "text", "text": QUESTION}]}


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder, source = tmp_path_factory.mktemp("vision"), download("HuggingFaceTB/SmolVLM-256M-Instruct")
    ingle("convert", source, "--outfile", folder / "smolvlm.gguf", "--outtype", "q8_0")
    ingle("convert", source, "--outfile", folder / "mmproj-smolvlm.gguf", "--outtype", "q8_0", "--mmproj")
    return folder / "smolvlm.gguf"


@pytest.fixture(scope="module")
def vision_server(model: Path) -> Iterator[str]:
    with serve(model, "-c", 512, *FLAGS) as address:
        yield address


@pytest.fixture(scope="module")
def client(vision_server: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{vision_server}/v1", api_key="none", max_retries=0)


def pixels(file: bytes, folder: Path) -> subprocess.CompletedProcess[bytes]:
    (folder / "image.txt").write_bytes(file)
    return subprocess.run([INGLE.parent / "examples/pixels", folder / "image.txt"], capture_output=True, check=False)


@pytest.mark.parametrize("form", FORMS)
def test_pixels_are_pillows_upright_and_on_white(form: str, tmp_path: Path) -> None:
    """Lossy decoders round differently, and smooth the colours at an edge differently."""
    size, rgb = pixels(FORMS[form], tmp_path).stdout.split(b"\n", 1)
    theirs = ImageOps.exif_transpose(Image.open(io.BytesIO(FORMS[form])))
    if theirs.mode == "I;16":
        theirs = Image.fromarray((np.asarray(theirs) // 257).astype(np.uint8))
    theirs = Image.alpha_composite(Image.new("RGBA", theirs.size, "white"), theirs.convert("RGBA")).convert("RGB")
    difference = np.abs(np.frombuffer(rgb, np.uint8).astype(int) - np.asarray(theirs).flatten())
    assert size == b"700 450"
    allowed = 0.6 if "heic" in form else 0.5 if "jpeg" in form or form == "webp" else 0
    assert difference.mean() <= allowed


@pytest.mark.parametrize(
    "options", [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_blocks": 2}], ids=str
)
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_image(options: dict[str, Any], tmp_path: Path) -> None:
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))
    for image in [noise, sign()]:
        file = saved(image, "JPEG", **options)
        whole = pixels(file, tmp_path).stdout
        assert whole
        for lost in [1, 2]:
            assert pixels(file[:-lost], tmp_path).stdout == whole
        last_scan = file.rindex(b"\xff\xda")
        last_restart = max(last_scan, *(file.rfind(bytes([0xFF, marker])) for marker in range(0xD0, 0xD8)))
        half = len(file) // 2
        for cut in [
            file[:-12],
            file[:last_scan],
            file[:last_restart],
            file[:half],
            file[:half].ljust(4 * len(file), b"\0"),
        ]:
            assert pixels(cut, tmp_path).returncode == 1, len(cut)


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        (saved(Image.new("RGB", (8, 8)), "AVIF"), "image/avif"),
        (saved(Image.new("RGB", (8, 8)), "TIFF", tiffinfo={NEW_SUBFILE_TYPE: 1}), "a camera's raw file"),
        (saved(Image.new("P", (8, 8)), "TIFF"), "of an unusual kind"),
    ],
    ids=["avif", "raw", "tiff-palette"],
)
def test_a_format_with_no_decoder_is_refused_by_name_with_a_remedy(file: bytes, kind: str, tmp_path: Path) -> None:
    (tmp_path / "image").write_bytes(file)
    command = [str(INGLE), "chat", "missing.gguf", "--image", str(tmp_path / "image"), "-p", QUESTION]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert f"it is {kind}" in result.stderr
    assert "Convert it to JPEG or PNG" in result.stderr


@pytest.mark.parametrize("form", FORMS)
def test_a_file_that_is_cut_short_is_refused_by_name_before_a_model_is_loaded(form: str, tmp_path: Path) -> None:
    (file := tmp_path / "cut").write_bytes(FORMS[form][: len(FORMS[form]) // 3])
    command = [str(INGLE), "chat", "missing.gguf", "--image", str(file), "-p", QUESTION]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert f"{file} cannot be read: it is damaged or cut short" in result.stderr


@pytest.mark.parametrize("form", forms("jpeg-turned"))
def test_the_cli_reads_the_sign(model: Path, form: str, tmp_path: Path) -> None:
    (tmp_path / "sign").write_bytes(FORMS[form])
    assert "road closed" in ingle("chat", model, "--image", tmp_path / "sign", "-p", QUESTION, *FLAGS).lower()


@pytest.mark.parametrize("form", forms("png"))
def test_openais_client_reads_the_sign_and_a_follow_up_reuses_it(client: openai.OpenAI, form: str) -> None:
    messages = [asking(url(FORMS[form]))]
    first = client.chat.completions.create(model="any", messages=messages)
    assert "road closed" in str(first.choices[0].message.content).lower()
    messages += [first.choices[0].message.to_dict(), {"role": "user", "content": "What colour is it?"}]
    second = client.chat.completions.create(model="any", messages=messages, max_tokens=1)
    before, after = (reply.model_dump()["usage"] for reply in (first, second))
    assert after["prompt_tokens_details"]["cached_tokens"] >= before["prompt_tokens"]


def test_another_sign_of_the_same_size_is_read_afresh_through_responses(client: openai.OpenAI) -> None:
    image = {"type": "input_image", "image_url": url(saved(sign("NO ENTRY"), "PNG"))}
    message: Any = {"role": "user", "content": [image, {"type": "input_text", "text": QUESTION}]}
    assert "no entry" in client.responses.create(model="any", input=[message]).output_text.lower()


def test_anthropics_client_reads_the_sign_and_may_give_no_url(vision_server: str) -> None:
    def ask(source: dict[str, str]) -> Any:
        content: Any = [{"type": "image", "source": source}, {"type": "text", "text": QUESTION}]
        messages: Any = anthropic.Anthropic(base_url=vision_server, api_key="none", max_retries=0).messages
        return (
            messages.create(model="any", max_tokens=16, messages=[{"role": "user", "content": content}]).content[0].text
        )

    data = base64.b64encode(FORMS["png"]).decode()
    assert "road closed" in ask({"type": "base64", "media_type": "image/png", "data": data}).lower()
    with pytest.raises(anthropic.BadRequestError, match="fetches no URL"):
        ask({"type": "url", "url": f"{vision_server}/page/icon.svg"})


def test_the_server_refuses_with_the_cause(client: openai.OpenAI, vision_server: str, tmp_path: Path) -> None:
    (file := tmp_path / "sign.png").write_bytes(FORMS["png"])
    for addresses, cause in [
        ([f"{vision_server}/page/icon.svg"], "fetches no URL"),
        ([str(file)], "opens no file"),
        ([file.as_uri()], "opens no file"),
        (["data:image/png;base64,???"], "not valid base64"),
        ([url(saved(Image.new("RGB", (8, 8)), "AVIF"))], "image/avif"),
        ([url(FORMS["png"][:2000])], "cut short"),
        ([url(saved(Image.new("1", (10_001, 10_000)), "PNG"))], "10001 x 10000 pixels"),
        ([url(FORMS["png"])] * 8, "images take 512"),
    ]:
        with pytest.raises(openai.BadRequestError, match=cause):
            client.chat.completions.create(model="any", messages=[asking(*addresses)], stream=True)


def test_a_text_model_says_that_it_has_no_vision(server: str, vision_server: str) -> None:
    assert [httpx2.get(f"{base}/props").json()["modalities"]["vision"] for base in (server, vision_server)] == [
        False,
        True,
    ]
    refusal = httpx2.post(f"{server}/v1/chat/completions", json={"messages": [asking(url(FORMS["png"]))]})
    assert (refusal.status_code, "reads only text" in refusal.text) == (400, True)


def test_the_page_takes_picked_pasted_and_dropped_images_and_keeps_them(vision_server: str) -> None:
    deliver = """([kind, data]) => {
        const files = new DataTransfer();
        files.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], kind, {type: "image/png"}));
        const options = {bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files};
        const event = kind === "paste" ? new ClipboardEvent(kind, options) : new DragEvent(kind, options);
        document.getElementById("draft").dispatchEvent(event);
    }"""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page()
        page.goto(vision_server)
        expect(page.get_by_label("Model", exact=True)).to_have_value("smolvlm.gguf", timeout=60_000)
        for kind in ["paste", "drop"]:
            page.evaluate(deliver, [kind, base64.b64encode(FORMS["png"]).decode()])
            page.get_by_role("button", name=f"Remove {kind}").click()
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Attach an image").click()
        chooser.value.set_files({"name": "sign.png", "mimeType": "image/png", "buffer": FORMS["png"]})
        page.get_by_role("button", name="Remove sign.png").wait_for()
        page.get_by_label("Message", exact=True).fill(QUESTION)
        page.get_by_role("button", name="Send", exact=True).click()
        expect(page.get_by_role("status")).to_contain_text("road closed", ignore_case=True, timeout=60_000)
        page.reload()
        expect(page.locator("article img")).to_have_js_property("naturalWidth", 700, timeout=60_000)
