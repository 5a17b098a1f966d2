"""Transcribing and quantizing."""

import os
import wave
from pathlib import Path

import numpy as np
from conftest import MODELS

import ingle
from ingle._speech import _samples


def test_a_real_whisper_transcribes_a_file_and_its_samples_alike():
    path = Path(os.environ["INGLE_TEST_DATA"], "jfk.wav")
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    with ingle.Transcriber("openai/whisper-tiny", threads=1) as transcriber:
        result, again = (transcriber.transcribe(audio, beams=1, words=True) for audio in (path, samples))
    streamed = list(result)
    assert streamed == result.segments == again.segments
    assert "ask not what your country can do for you" in result.text.lower().replace(",", "")
    assert (result.language, result.duration, result.reason, result.warnings) == ("en", 11, "finished", [])
    [fellow] = [word for segment in streamed for word in segment.words if "fellow" in word.text]
    assert 1 < fellow.start < fellow.end < 2


def test_a_recording_is_a_path_bytes_or_an_array(whisper, tmp_path):
    samples, path = np.random.default_rng(1).integers(-9000, 9000, 16000, np.int16), tmp_path / "größe 1.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    for audio, rate in [(str(path), None), (memoryview(path.read_bytes()), None), (samples, 8000)]:
        result = whisper.transcribe(audio, sample_rate=rate, beams=1, language="en")
        assert (result.text, result.duration) == ("Hi!", 2)


def test_every_layout_of_an_array_gives_the_same_samples():
    floats, whole = np.array([-1, -0.5, 0, 0.25]), np.array([-32768, -16384, 0, 8192])
    stereo = np.stack([floats * 2, floats * 0], axis=1)
    for array in [whole.astype("<i2"), whole.astype(">i2"), whole.astype("i4") << 16, floats.repeat(2)[::2], stereo]:
        assert _samples(array) == floats.astype(np.float32).tobytes()


def test_a_quantized_model_is_smaller_and_says_the_same(tmp_path):
    source, output, reports = MODELS / "greeter.gguf", tmp_path / "größe 1.gguf", []
    ingle.quantize(
        input=source, output=output, file_type="q8_0", progress=reports.append, tensor_formats={"attn_v": "Q4_0"}
    )
    assert reports[-1].done == reports[-1].total > 0
    assert output.stat().st_size < source.stat().st_size * 0.7
    with ingle.Model(output, threads=1) as model:
        assert model.chat("Hello", temperature=0).text == "Hi, Zoë!"
