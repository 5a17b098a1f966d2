"""Bad input gives Python's usual errors, and leaves nothing behind."""

import gc
import math
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import MODELS, SMOL

import ingle

LONE = "a\ud800"
SILENCE = np.zeros(800)


def user(**fields):
    return [{"role": "user", "content": "Hi", **fields}]


@pytest.fixture(scope="module")
def mistakes(greeter, embedder, whisper):
    """Each with the exception that it raises, and a part of its message."""
    tokenizer, loop = greeter.tokenizer, []
    loop.append(loop)
    return [
        (lambda: ingle.Model(None), TypeError, "NoneType"),
        (lambda: ingle.Model(MODELS / "greeter.gguf", threads="2"), TypeError, "threads"),
        (lambda: ingle.Model(MODELS / "greeter.gguf", cache_keys="q3"), ValueError, "cache_keys"),
        (lambda: ingle.Model(MODELS / "greeter.gguf", progress=1), TypeError, "progress"),
        (lambda: ingle.Model(MODELS / "greeter.gguf", threads=0), ValueError, "0 threads"),
        (lambda: ingle.Model(MODELS / "greeter.gguf", devices=["bogus"]), ValueError, "bogus"),
        (lambda: ingle.Model(MODELS / "greeter.gguf", tensor_split=[-1]), ValueError, "split"),
        (lambda: ingle.Model(MODELS / "greeter.gguf", adapters=["absent.gguf"]), FileNotFoundError, "absent.gguf"),
        (lambda: ingle.Model("absent.gguf"), FileNotFoundError, "absent.gguf"),
        (lambda: ingle.Model("a\0.gguf"), FileNotFoundError, "gguf"),
        (lambda: ingle.Model(LONE), UnicodeEncodeError, "surrogates"),
        (lambda: ingle.Model(MODELS / "image.bmp"), ingle.Error, "image.bmp"),
        (lambda: ingle.Transcriber(MODELS / "greeter.gguf"), ingle.Error, "greeter.gguf"),
        (lambda: ingle.Transcriber(MODELS / "whisper.gguf", pooling="cls"), TypeError, "pooling"),
        (lambda: ingle.Tokenizer(7), TypeError, "int"),
        (lambda: greeter.chat(None), TypeError, "messages"),
        (lambda: greeter.chat(loop), RecursionError, "recursion"),
        (lambda: greeter.chat(user(content=b"Hi")), TypeError, "messages[0].content"),
        (lambda: greeter.chat(user(content=LONE)), UnicodeEncodeError, "surrogates"),
        (lambda: greeter.chat(user(images=[object()])), TypeError, "messages[0].images[0]"),
        (lambda: greeter.chat(user(images=[MODELS / "image.bmp"])), ValueError, "images"),
        (lambda: greeter.chat("Hi", stop=[LONE]), UnicodeEncodeError, "surrogates"),
        (lambda: greeter.chat("Hi", temperature="hot"), TypeError, "temperature"),
        (lambda: greeter.chat("Hi", temperature=math.nan), ValueError, "temperature"),
        (lambda: greeter.chat("Hi", top_p=2), ValueError, "from 0 to 1"),
        (lambda: greeter.chat("Hi", max_tokens=True), TypeError, "max_tokens"),
        (lambda: greeter.chat("Hi", max_tokens=-2), ValueError, "max_tokens"),
        (lambda: greeter.chat("Hi", logit_bias=5), TypeError, "logit_bias"),
        (lambda: greeter.chat("Hi", json_schema=5), TypeError, "json_schema"),
        (lambda: greeter.chat("Hi", grammar=""), ingle.ConstraintError, "grammar"),
        (lambda: greeter.chat("Hi", tools=[{"function": {"nam": "f"}}]), TypeError, "tools[0].function.nam"),
        (lambda: greeter.chat("Hi", tool_choice="always"), ValueError, "auto, none, required"),
        (lambda: greeter.chat(user(content=[{"image": "image.bmp"}])), TypeError, "not its path"),
        (lambda: greeter.chat(user(content=[{"image": {"path": "a"}}])), TypeError, "content[0].image.path"),
        (lambda: ingle.Model(MODELS / "greeter.gguf", rope={"scal": 2}), TypeError, "rope.scal"),
        (lambda: ingle.Model(MODELS / "greeter.gguf", gpu_layers=-3), ValueError, "gpu_layers"),
        (lambda: ingle.Model(MODELS / "greeter.gguf", metadata_overrides={"a.b": 1}), ValueError, "a.b"),
        (lambda: greeter.chat("Hi", grammar="root ::= ("), ingle.ConstraintError, "line 1"),
        (lambda: greeter.complete(b"Hi"), TypeError, "prompt"),
        (lambda: greeter.complete(LONE), UnicodeEncodeError, "surrogates"),
        (lambda: greeter.complete([10**6]), ValueError, "1000000"),
        (lambda: greeter.complete([97] * 300), ingle.TooLongError, "256"),
        (lambda: embedder.chat("Hi"), ValueError, "encoder"),
        (lambda: embedder.embed(b"Hi"), TypeError, "texts"),
        (lambda: embedder.embed(["Hi", 7]), TypeError, "int"),
        (lambda: embedder.embed([LONE]), UnicodeEncodeError, "surrogates"),
        (lambda: embedder.embed("Hi", dimensions=10**6), ValueError, "1000000"),
        (lambda: embedder.rerank("Hi", "there"), TypeError, "documents"),
        (lambda: embedder.rerank("Hi", ["there"]), ValueError, "rank"),
        (lambda: tokenizer.encode(b"Hi"), TypeError, "bytes"),
        (lambda: tokenizer.encode(LONE), UnicodeEncodeError, "surrogates"),
        (lambda: tokenizer.decode([10**6]), ValueError, "1000000"),
        (lambda: tokenizer.decode([-1]), OverflowError, ""),
        (lambda: tokenizer.decode("Hi"), TypeError, "str"),
        (lambda: tokenizer.decode(b"ab"), TypeError, "bytes"),
        (lambda: tokenizer.decode([True]), TypeError, "bool"),
        (lambda: tokenizer.piece(True), TypeError, "bool"),
        (lambda: whisper.transcribe(SILENCE, sample_rate=True), TypeError, "bool"),
        (lambda: whisper.transcribe("absent.wav"), FileNotFoundError, "absent.wav"),
        (lambda: whisper.transcribe([0.0]), TypeError, "audio"),
        (lambda: whisper.transcribe(b"%PDF-1.7\n"), ValueError, "PDF"),
        (lambda: whisper.transcribe(b"", sample_rate=8000), TypeError, "sample_rate"),
        (lambda: whisper.transcribe(SILENCE.astype(int)), TypeError, "int64"),
        (lambda: whisper.transcribe(SILENCE.reshape(2, -1)), ValueError, "(2, 400)"),
        (lambda: whisper.transcribe(SILENCE + math.nan), ValueError, "NaN"),
        (lambda: whisper.transcribe(SILENCE, sample_rate=0), ValueError, "0"),
        (lambda: whisper.transcribe(SILENCE, language="klingon"), ValueError, "klingon"),
        (lambda: ingle.quantize(MODELS / "greeter.gguf", "out.gguf", "Q9"), ValueError, "Q9"),
        (lambda: ingle.quantize(MODELS / "greeter.gguf", "absent/out.gguf", "Q8_0"), ingle.Error, "absent"),
    ]


def test_each_mistake_raises_its_exception_and_names_its_cause(mistakes, subtests):
    for mistake, kind, words in mistakes:
        with subtests.test(line=mistake.__code__.co_firstlineno):
            with pytest.raises(kind) as raised:
                mistake()
            assert (raised.type, words in str(raised.value)) == (kind, True), raised.value


def test_mistakes_and_dropped_replies_leak_no_thread_file_or_object(mistakes, endless):
    def held_after(rounds):
        for _ in range(rounds):
            next(endless.complete("a", temperature=0))
            for mistake, kind, _ in mistakes:
                with pytest.raises(kind):
                    mistake()
        gc.collect()
        return np.array(
            [len(list(Path("/proc/self", part).iterdir())) for part in ("task", "fd")]
        ), sys.getallocatedblocks()

    (handles, blocks), (later_handles, later_blocks) = held_after(2), held_after(20)
    # A thread that has done its work may still be on its way out.
    assert max(later_handles - handles) < 10
    assert later_blocks - blocks < 20 * len(mistakes) / 4


@pytest.mark.parametrize("how", ["close", "drop"])
def test_a_model_leaves_memory_with_its_last_reply(tmp_path, how):
    path = shutil.copy(MODELS / "endless.gguf", tmp_path)

    def threads():
        return set(Path("/proc/self/task").iterdir())

    before, model = threads(), ingle.Model(path, threads=2)
    reply = model.complete("a", temperature=0)
    model.close() if how == "close" else (model := None)
    assert next(reply)
    assert threads() - before
    reply.close() if how == "close" else (reply := None)
    for _ in range(3000):
        if threads() <= before and str(tmp_path) not in Path("/proc/self/maps").read_text():
            return
        time.sleep(0.01)
    pytest.fail("The model's threads or its mapped file are still there.")


def test_what_is_closed_says_so_and_may_be_closed_again():
    with ingle.Model(MODELS / "endless.gguf", threads=1) as model, model.complete("a", temperature=0) as reply:
        pass
    with ingle.Transcriber(MODELS / "whisper.gguf", threads=1) as whisper, whisper.transcribe(SILENCE) as result:
        pass
    uses = [
        lambda: model.chat("a"),
        lambda: model.complete("a"),
        lambda: model.embed("a"),
        lambda: model.rerank("a", []),
    ]
    for use in [
        *uses,
        lambda: next(reply),
        lambda: reply.text,
        lambda: whisper.transcribe(SILENCE),
        lambda: result.text,
    ]:
        with pytest.raises(ValueError, match="is closed"):
            use()
    for again in (model.close, reply.close, reply.cancel, whisper.close, result.close):
        again()


def test_a_reply_that_fails_midway_has_no_result(endless):
    reply = endless.complete("a", grammar='root ::= "xy"', logit_bias={ord("y"): -math.inf})
    with pytest.raises(ValueError, match="No token may come next"):
        list(reply)
    with pytest.raises(ingle.Error, match="no result"):
        _ = reply.text


def test_an_exception_in_a_callback_is_raised_and_leaves_the_old_file(tmp_path):
    (output := tmp_path / "old.gguf").write_text("old")
    with pytest.raises(ZeroDivisionError):
        ingle.quantize(SMOL, output, "Q4_K_M", progress=lambda _: 1 / 0, threads=1)
    assert (list(tmp_path.iterdir()), output.read_text()) == ([output], "old")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_does_not_hang(greeter):
    if not (child := os.fork()):
        try:
            greeter.chat("Hi")
        except ValueError as error:
            greeter.close()
            os._exit(7 if "fork" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert greeter.chat("Hi", temperature=0).text == "Hi, Zoë!"
