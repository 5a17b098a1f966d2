"""Ctrl-C and cancelling. The signal comes from a Python thread, which could not run if a wait held the GIL."""

import contextlib
import itertools
import os
import signal
import socket
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest
from conftest import MODELS, SMOL

import ingle

ENDLESS = str(MODELS / "endless.gguf")


@contextlib.contextmanager
def interrupted(after=0.1):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(after, os.kill, [os.getpid(), signal.SIGINT])
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("prompt", ["a", "a " * 100_000], ids=["reply", "long prompt"])
def test_ctrl_c_ends_a_reply_and_the_model_goes_on(endless, prompt):
    reply = endless.complete(prompt, temperature=0)
    with interrupted():
        _ = reply.text
    assert reply.reason == "cancelled"
    assert endless.complete("b", regex="yes").text == "yes"


def is_interrupted_at(step, job):
    """Waits for the job's text, with Ctrl-C at that step among all the calls and returns, if there are so many."""
    steps = itertools.count()

    def profile(frame, _event, _argument):
        if frame.f_globals is not globals() and next(steps) == step:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        _ = job.text
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def test_ctrl_c_at_any_moment_neither_loses_nor_repeats_an_event(endless):
    for step in itertools.count():
        reply = endless.complete("a", temperature=0, max_tokens=2, logprobs=1)
        was_interrupted = is_interrupted_at(step, reply)
        assert [token.id for token in reply.logprobs] == reply.tokens, step
        if not was_interrupted:
            break
    assert (step > 20, len(reply.tokens)) == (True, 2)


def test_ctrl_c_ends_embedding(endless):
    with interrupted():
        endless.embed("a " * 100_000)
    assert endless.embed("a").shape == (endless.embedding_size,)


def test_ctrl_c_ends_the_transcription_of_an_endless_stream(whisper):
    reading, writing = os.pipe()

    def play():
        header = struct.pack("<4si8sIHHIIHH4si", b"RIFF", -1, b"WAVEfmt ", 16, 1, 1, 16000, 32000, 2, 16, b"data", -1)
        with contextlib.suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            pipe.write(header)
            while True:
                pipe.write(np.random.default_rng(1).bytes(1 << 16))

    (player := threading.Thread(target=play, daemon=True)).start()
    with whisper.transcribe(f"/dev/fd/{reading}", beams=1) as result:
        os.close(reading)
        assert next(result).text.strip() == "Hi!"
        with interrupted():
            _ = result.text
        assert result.reason == "cancelled"
    player.join()


def test_ctrl_c_ends_quantizing_and_leaves_no_file(tmp_path):
    with interrupted(after=0.5):
        ingle.quantize(SMOL, tmp_path / "new.gguf", "IQ4_XS", threads=1)
    assert list(tmp_path.iterdir()) == []


# A draft model is fetched in the midst of loading.
@pytest.mark.parametrize("call", ["Model('a/b')", f"Model({ENDLESS!r}, draft='a/b')"], ids=["download", "load"])
def test_ctrl_c_ends_a_program_that_waits_for_a_stalled_hub(tmp_path, call):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        endpoint = f"http://127.0.0.1:{hub.getsockname()[1]}"
        settings = {"HF_ENDPOINT": endpoint, "HF_HOME": tmp_path, "HF_HUB_DOWNLOAD_TIMEOUT": "3600"}
        program = f"import ingle, signal; signal.signal(2, signal.default_int_handler); ingle.{call}"
        with subprocess.Popen([sys.executable, "-c", program], env=settings, stderr=subprocess.PIPE) as run:
            hub.settimeout(120)
            with hub.accept()[0]:
                run.send_signal(signal.SIGINT)
                assert run.communicate(timeout=120)[1].endswith(b"KeyboardInterrupt\n")


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_another_thread_may_end_a_reply_that_is_being_read(endless, how):
    reply = endless.complete("a", temperature=0)
    first = next(reply)
    threading.Timer(0.05, getattr(reply, how)).start()
    try:
        assert (reply.reason, reply.text.startswith(first)) == ("cancelled", True)
    except ValueError as error:
        # It depends on whether the reader was waiting just then.
        assert (how, str(error)) == ("close", "The stream is closed.")  # noqa: PT017


def test_a_program_may_end_while_its_threads_are_reading():
    program = f"""if True:
        import ingle, threading
        model = ingle.Model({ENDLESS!r}, threads=1)
        read, unread = (model.complete("a", temperature=0) for _ in range(2))
        threading.Thread(target=list, args=[read], daemon=True).start()
        next(unread)
    """
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, b"")
