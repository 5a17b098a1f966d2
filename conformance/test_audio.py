"""Recordings against ffmpeg and `transformers`, and whisper-tiny through the CLI, the server and the chat page."""

import functools
import json
import os
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import jsonschema
import numpy as np
import openai
import pexpect
import pytest
from playwright.sync_api import expect, sync_playwright
from transformers import WhisperFeatureExtractor

from programs import DATA, INGLE, download, ingle, run
from serving import serve

TINY = "openai/whisper-tiny"
JFK = DATA / "jfk.wav"
SPEECH = "and so my fellow americans ask not what your country can do for you ask what you can do for your country"
FFMPEG = ["ffmpeg", "-nostdin", "-loglevel", "error"]
KEY = "sesame"
TRANSCRIPTIONS = "/v1/audio/transcriptions"

# How ffmpeg writes each file, and the decibels by which our samples must agree with its own.
FORMATS = {
    "24-bit.wav": ("-ar 96000 -ac 2 -c:a pcm_s24le", 50),
    "mu-law.wav": ("-ar 8000 -c:a pcm_mulaw", 40),
    "clip.mp3": ("-ar 44100 -ac 2", 50),
    "clip.flac": ("-ar 22050", 50),
    "clip.m4a": ("-ar 44100 -aac_coder fast -aac_pns 0", 50),
    "fragmented.mp4": ("-ar 48000 -aac_coder fast -aac_pns 0 -movflags empty_moov -frag_duration 1000000", 50),
    "vorbis.ogg": ("-ar 32000", 50),
    "silk.opus": ("-application voip -b:a 16k -compression_level 2", 50),
    "hybrid.opus": ("-ar 48000 -application voip -b:a 24k -cutoff 20000 -compression_level 2", 50),
    "celt.webm": ("-ar 48000 -ac 2 -application lowdelay -frame_duration 60 -live 1", 50),
}

# The client calls its routes for translations and text completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def words(text):
    return " ".join(re.findall("[a-z]+", text.lower()))


def decode(*arguments):
    return np.frombuffer(run(INGLE.parent / "examples" / "decode", *arguments), "<f4")


def agreement(file):
    """Decibels of ffmpeg's samples above their difference from ours. Opus is decoded by its reference library."""
    decoder = ["-c:a", "libopus"] if file.suffix in (".opus", ".webm") else []
    mix = "aresample=16000:filter_size=96:cutoff=0.96:rematrix_maxval=1:osf=flt:ochl=mono"
    theirs = np.frombuffer(run(*FFMPEG, *decoder, "-i", file, "-af", mix, "-f", "f32le", "-"), "<f4")
    ours = decode(file)
    # ffmpeg keeps AAC's padding, and we keep that of WebM's last packet.
    assert abs(len(ours) - len(theirs)) < 1000
    length = min(len(ours), len(theirs))
    return 10 * np.log10(np.sum(theirs**2) / np.sum((ours[:length] - theirs[:length]) ** 2))


@pytest.fixture(scope="module")
def clips(tmp_path_factory) -> list[Path]:
    folder = tmp_path_factory.mktemp("clips")
    run(*FFMPEG, "-i", JFK, *[word for name, (flags, _) in FORMATS.items() for word in [*flags.split(), folder / name]])
    return [folder / name for name in FORMATS]


@pytest.fixture(scope="module")
def url(smol_q8):
    with serve(smol_q8, "-c", 256, "--speech-model", download(TINY), "--api-key", KEY, "-t", 1) as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)


def call(url, path, file=None, **fields):
    files = None if file is None else {"file": file}
    options = {"headers": {"x-api-key": KEY}, "timeout": 600, "trust_env": False}
    return httpx2.request("POST" if files or fields else "GET", url + path, files=files, data=fields, **options)


def metric(url, name):
    return float(re.search(rf"^ingle_{name} (\S+)", call(url, "/metrics").text, re.MULTILINE)[1])


@pytest.mark.parametrize("mel_bins", [80, 128])
def test_the_spectrogram_matches_transformers(mel_bins, tmp_path):
    # Sound up to the window's end is mirrored there.
    run(*FFMPEG, "-stream_loop", 2, "-i", JFK, tmp_path / "long.wav")
    for file in (JFK, tmp_path / "long.wav"):
        expected = WhisperFeatureExtractor(feature_size=mel_bins)(decode(file), sampling_rate=16000).input_features[0]
        assert np.abs(decode(file, mel_bins).reshape(3000, mel_bins).T - expected).max() < 1e-4


def test_samples_match_ffmpegs(clips):
    found = {file.name: agreement(file) for file in clips}
    assert all(found[name] > least for name, (_, least) in FORMATS.items()), found


def test_the_same_clip_in_every_format_gives_the_same_words(clips):
    command = [INGLE, "transcribe", download(TINY), "-t", "1", "-bs", "1", "-otxt", *clips, "-"]
    piped = subprocess.run(command, input=clips[4].read_bytes(), stdout=subprocess.PIPE, check=True, timeout=600)
    transcripts = {file.name: words(Path(f"{file}.txt").read_text()) for file in clips}
    assert transcripts == dict.fromkeys(FORMATS, SPEECH)
    assert words(piped.stdout.decode()) == " ".join([SPEECH] * (len(clips) + 1))


def test_a_terminal_gets_a_bar_and_subtitles_are_cut_between_words(tmp_path):
    flags = ["-t", 1, "-bs", 1, "-ml", 24, "-ojf", "-of", tmp_path / "jfk"]
    command = [str(word) for word in ["transcribe", download(TINY), JFK, *flags]]
    screen = pexpect.spawn(str(INGLE), command, env={**os.environ, "TERM": "xterm"}, timeout=600).read().decode()
    assert re.search(r"Transcribing .* of 11 s", screen)
    document = json.loads((tmp_path / "jfk.json").read_text())
    assert (document["model"]["type"], document["result"]["language"]) == ("tiny", "en")
    segments = document["transcription"]
    assert words("".join(segment["text"] for segment in segments)) == SPEECH
    for segment in segments:
        assert len(segment["text"].strip()) <= 24
        assert segment["text"] == "".join(token["text"] for token in segment["tokens"])
    for parts in (segments, [token for segment in segments for token in segment["tokens"]]):
        times = [part["offsets"][end] for part in parts for end in ("from", "to")]
        assert times == sorted(times)
        assert 9000 < times[-1] <= 11000


def test_the_language_is_detected_alone():
    assert re.fullmatch(r"en \(p = 0\.9\d+\)\n", ingle("transcribe", download(TINY), JFK, "-dl", "-t", 1))


def test_openais_client_gets_every_format(client, clips):
    greedy = {"model": "whisper-1", "extra_body": {"beam_size": 1}}
    create = functools.partial(client.audio.transcriptions.create, file=clips[4], **greedy)
    plain = create(include=["logprobs"])
    assert (words(plain.text), plain.usage.seconds) == (SPEECH, 11)
    assert "".join(entry.token for entry in plain.logprobs).strip() == plain.text

    verbose = create(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    type(verbose).model_validate(verbose.to_dict())
    assert (verbose.text, verbose.language, verbose.duration) == (plain.text, "english", 11)
    assert " ".join(word.word for word in verbose.words) == plain.text
    assert [word.start for word in verbose.words] == sorted(word.start for word in verbose.words)

    assert create(response_format="text") == f"{plain.text}\n"
    for kind, header, cue in [
        ("srt", "", r"\d+\n[\d:]{8},\d{3} --> [\d:]{8},\d{3}\n(.+)\n\n"),
        ("vtt", "WEBVTT\n\n", r"[\d:]{8}\.\d{3} --> [\d:]{8}\.\d{3}\n(.+)\n\n"),
    ]:
        subtitles = create(response_format=kind, language="en")
        assert re.fullmatch(f"{header}(?:{cue})+", subtitles)
        assert words(" ".join(re.findall(cue, subtitles))) == SPEECH

    *deltas, done = create(stream=True)
    assert {event.type for event in deltas} == {"transcript.text.delta"}
    assert (done.type, done.text) == ("transcript.text.done", plain.text)
    assert "".join(event.delta for event in deltas) == plain.text

    english = client.audio.translations.create(model="whisper-1", file=JFK, response_format="verbose_json")
    assert (english.task, english.language, words(english.text)) == ("translate", "english", SPEECH)


def test_whisper_cpps_route_takes_its_fields_and_matches_the_document(url):
    fields = {"response_format": "verbose_json", "offset_t": 3000, "max_len": 1, "beam_size": 1}
    reply = call(url, "/inference", JFK.read_bytes()[:260_000], **fields)
    document = call(url, "/openapi.json").json()
    schema = document["paths"]["/inference"]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(reply.json(), {**schema, "components": document["components"]})
    assert words(reply.json()["text"]) == "ask not what your country can do for you"
    assert all(len(segment["words"]) == 1 and segment["start"] >= 3 for segment in reply.json()["segments"])
    assert "cut short" in reply.headers["x-ingle-warning"] == reply.json()["warnings"][0]


def test_a_mistake_is_a_400_that_names_its_field(url):
    sound = JFK.read_bytes()
    for file, fields, field, words in [
        (b"", {}, "file", "it is empty"),
        (b"%PDF-1.7\n\0", {"stream": "true"}, "file", "PDF"),
        (sound, {"language": "klingon"}, "language", "de"),
        (sound, {"temperature": "warm"}, "temperature", "warm"),
        (sound, {"response_format": "diarized_json"}, "response_format", "verbose_json"),
        (sound, {"response_format": "srt", "stream": "true"}, "stream", "json"),
        (sound, {"timestamp_granularities[]": "word"}, "timestamp_granularities", "verbose_json"),
        (sound, {"prompt": "a" * 70_000}, "prompt", "65536"),
        (None, {"model": "whisper-1"}, None, "multipart/form-data"),
    ]:
        refusal = call(url, TRANSCRIPTIONS, file, **fields)
        assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, field)
        assert words in refusal.json()["error"]["message"]
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(base_url=f"{url}/v1", api_key="wrong").audio.transcriptions.create(model="a", file=b"")
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
        head = f"POST /inference HTTP/1.1\r\nHost: localhost\r\nx-api-key: {KEY}\r\nContent-Length: {2**31}\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_cached_speech_model_is_found_and_a_client_that_leaves_gives_its_place_back(tmp_path):
    repo = tmp_path / "models--test--ears"
    shutil.copytree(download(TINY), repo / "snapshots" / ("0" * 40), copy_function=lambda a, b: Path(b).symlink_to(a))
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text("0" * 40)
    run(*FFMPEG, "-stream_loop", 99, "-i", JFK, "-c", "copy", tmp_path / "long.wav")
    with serve("-np", 1, "--max-queue", 0, "-t", 1, env={"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        assert [(model.id, model.input) for model in client.models.list()] == [("test/ears", "audio")]
        create = functools.partial(client.audio.transcriptions.create, model="whisper-1", extra_body={"beam_size": 1})
        with create(file=tmp_path / "long.wav", stream=True) as stream:
            assert words(next(stream).delta).startswith("and so my fellow")
            with pytest.raises(openai.RateLimitError):
                create(file=b"")
        while metric(url, "transcriptions_processing") or not metric(url, "audio_seconds_total"):
            time.sleep(0.05)
        assert metric(url, "audio_seconds_total") < 1000
        with pytest.raises(openai.BadRequestError, match="is a speech model"):
            client.completions.create(model="test/ears", prompt="Hello")


def test_the_microphone_dictates_into_the_message_box(url, server, tmp_path):
    # Chromium plays silence for a path with ".." in it.
    sound = f"--use-file-for-fake-audio-capture={JFK.resolve()}"
    flags = ["--disable-gpu", "--use-fake-device-for-media-stream", sound]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page()
        page.add_init_script(f"localStorage.setItem('ingle.v1.key', '{KEY}')")
        # Keeps what the page uploads.
        page.add_init_script("{ const real = fetch; fetch = (to, how) => ((window.sent = how.body), real(to, how)); }")
        expect.set_options(timeout=60_000)
        dictate, box = page.get_by_role("button", name="Dictate", exact=True), page.get_by_label("Message", exact=True)

        page.goto(server)
        expect(page.get_by_label("Model", exact=True)).to_have_value("smol")
        expect(dictate).to_be_hidden()

        page.goto(url)
        page.context.grant_permissions([])
        dictate.click()
        expect(page.get_by_role("alert")).to_contain_text("may not use the microphone")
        expect(page.get_by_label("Model", exact=True).locator("option")).to_have_count(1)

        page.context.grant_permissions(["microphone"])
        finish = page.get_by_role("button", name="Finish dictating")
        # The fake microphone plays in real time, so on a busy machine a recording can miss the words.
        for seconds in (5, 12, 24):
            box.fill("Quote:")
            dictate.click()
            expect(finish).to_be_visible()
            page.wait_for_timeout(1000 * seconds)
            finish.click()
            expect(dictate).to_be_visible()
            assert page.get_by_role("alert").inner_text().strip()[:9] in ("", "No speech")
            if "fellow" in box.input_value():
                break
        expect(box).to_have_value(re.compile(r"^Quote: \w.*fellow", re.IGNORECASE))
        recording = tmp_path / "chromium.webm"
        recording.write_bytes(bytes(page.evaluate("async () => [...await sent.get('file').bytes()]")))
        assert agreement(recording) > 40

        dictate.click()
        expect(finish).to_be_visible()
        page.keyboard.press("Escape")
        expect(dictate).to_be_visible()
        expect(page.get_by_role("alert")).to_be_empty()
