"""whisper-tiny, run as stored, against `transformers` in float32."""

import json
import wave

import numpy as np
import pytest
import torch
from transformers import AutoProcessor, WhisperForConditionalGeneration

from measure_speech import words
from programs import DATA, INGLE, download, ingle, run

TINY, JFK, RATE = "openai/whisper-tiny", DATA / "jfk.wav", 16_000


@pytest.fixture(scope="module")
def samples():
    with wave.open(str(JFK)) as clip:
        return np.frombuffer(clip.readframes(clip.getnframes()), "<i2")


@pytest.fixture(scope="module")
def processor():
    return AutoProcessor.from_pretrained(download(TINY))


@pytest.fixture(scope="module")
def model():
    return WhisperForConditionalGeneration.from_pretrained(download(TINY), dtype=torch.float32).eval()


@pytest.fixture(scope="module")
def encoded(samples, processor, model):
    features = processor(samples / 32768, sampling_rate=RATE, return_tensors="pt").input_features
    with torch.no_grad():
        return model.get_encoder()(features)


@pytest.fixture(scope="module")
def tiny_q8(tmp_path_factory):
    file = tmp_path_factory.mktemp("whisper") / "tiny.gguf"
    ingle("convert", download(TINY), "--outfile", file, "--outtype", "q8_0")
    return file


def transcribed(tmp_path, model, audio, *flags):
    ingle("transcribe", model, "-f", audio, "-ojf", "-of", tmp_path / "transcript", *flags)
    return json.loads((tmp_path / "transcript.json").read_text(encoding="utf-8"))


def written(tmp_path, samples):
    with wave.open(str(tmp_path / "sound.wav"), "w") as out:
        out.setparams((1, 2, RATE, 0, "NONE", ""))
        out.writeframes(np.asarray(samples, "<i2").tobytes())
    return tmp_path / "sound.wav"


def test_encoder_states_match_transformers(encoded):
    """States are 0.8 on average, and reach 17. The tolerances allow for ingle's F16 keys and values.

    Rounding them so inside `transformers` moves its states by 0.0003 on average and 0.22 at most.
    """
    expected = encoded.last_hidden_state[0].numpy()
    found = np.frombuffer(run(INGLE.parent / "examples/states", download(TINY), JFK), "<f4").reshape(expected.shape)
    difference = np.abs(found - expected)
    print(f"states differ by {difference.mean():.5f} on average and {difference.max():.5f} at most")
    assert difference.mean() < 0.001
    assert difference.max() < 0.5
    assert difference[[0, -1]].max() < 0.01, "the convolutions' padding shows at the edges"


def test_greedy_tokens_and_their_times_match_transformers(tmp_path, samples, processor, model, encoded):
    model.set_attn_implementation("eager")
    mask = torch.arange(3000)[None] < len(samples) // 160
    options = {"return_timestamps": True, "return_token_timestamps": True, "language": "en", "num_beams": 1}
    result = model.generate(encoder_outputs=encoded, attention_mask=mask.long(), **options)
    pairs = zip(result["sequences"][0].tolist(), result["token_timestamps"][0].tolist(), strict=True)
    expected = [(token, end) for token, end in pairs if token < processor.tokenizer.eos_token_id]

    document = transcribed(tmp_path, download(TINY), JFK, "-bs", 1)
    tokens = [token for segment in document["transcription"] for token in segment["tokens"]]
    assert document["result"]["language"] == "en"
    assert [token["id"] for token in tokens] == [token for token, _ in expected]
    # `transformers` gives where the next token starts, which is after any pause.
    late = [end - token["offsets"]["to"] / 1000 for token, (_, end) in zip(tokens, expected, strict=True)]
    print(f"tokens end {np.median(np.abs(late)):.2f} s apart, as a median")
    assert np.median(np.abs(late)) < 0.1


def test_speech_is_whole_across_a_window_edge_and_after_silence(tmp_path, samples, tiny_q8):
    """The first window's edge falls within the second speech."""
    hiss = np.random.default_rng(0).normal(0, 40, 11 * RATE)
    audio = written(tmp_path, np.concatenate([samples, hiss, samples, np.zeros(100 * RATE), samples]))
    segments = transcribed(tmp_path, tiny_q8, audio, "-mc", 0)["transcription"]
    once = "and so my fellow americans ask not what your country can do for you ask what you can do for your country"
    assert words("".join(segment["text"] for segment in segments)) == once.split() * 3
    starts = [
        token["offsets"]["from"] for segment in segments for token in segment["tokens"] if token["text"] == " And"
    ]
    assert starts == pytest.approx([300, 22_300, 133_300], abs=400)


def test_a_clip_under_a_second_is_transcribed_and_noise_gives_no_words(tmp_path, samples, tiny_q8):
    clip = written(tmp_path, samples[int(0.25 * RATE) : RATE])
    assert words(ingle("transcribe", tiny_q8, "-f", clip, "-nt", "-l", "en")) == ["and", "so"]
    noise = written(tmp_path, np.random.default_rng(0).normal(0, 1000, 8 * RATE))
    assert words(ingle("transcribe", tiny_q8, "-f", noise, "-nt")) == []
