"""ingle under the names of llama.cpp's and whisper.cpp's programs: their flags, their output, and docs/migrating.md."""

import contextlib
import functools
import json
import os
import re
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import httpx2
import pytest

from programs import DATA, download, ingle, run

GUIDE = (Path(__file__).parent.parent / "docs/migrating.md").read_text(encoding="utf-8")
# The flags of whisper.cpp 233fe1f, which is not among CI's programs. Those with = take a value.
WHISPER = """-t,--threads= -p,--processors= -ot,--offset-t= -on,--offset-n= -d,--duration= -mc,--max-context=
-ml,--max-len= -bo,--best-of= -bs,--beam-size= -ac,--audio-ctx= -wt,--word-thold= -et,--entropy-thold=
-lpt,--logprob-thold= -nth,--no-speech-thold= -debug,--debug-mode -tr,--translate -di,--diarize -tdrz,--tinydiarize
-sow,--split-on-word -nf,--no-fallback -fp,--font-path= -ps,--print-special -pc,--print-colors -pp,--print-progress
-nt,--no-timestamps -l,--language= -dl,--detect-language --prompt= --carry-initial-prompt -m,--model=
-oved,--ov-e-device= -dtw,--dtw= -ng,--no-gpu -dev,--device= -fa,--flash-attn -nfa,--no-flash-attn -sns,--suppress-nst
--vad -vm,--vad-model= -vt,--vad-threshold= -vspd,--vad-min-speech-duration-ms= -vsd,--vad-min-silence-duration-ms=
-vmsd,--vad-max-speech-duration-s= -vp,--vad-speech-pad-ms= -vo,--vad-samples-overlap= -h,--help """
WHISPERS = {
    "whisper-cli": """-tp,--temperature= -tpi,--temperature-inc= -otxt,--output-txt -ovtt,--output-vtt
        -osrt,--output-srt -owts,--output-words -olrc,--output-lrc -ocsv,--output-csv -oj,--output-json
        -ojf,--output-json-full -of,--output-file= -np,--no-prints --print-confidence -f,--file= -ls,--log-score
        --suppress-regex= --grammar= --grammar-rule= --grammar-penalty=""",
    "whisper-server": """-pr,--print-realtime -nlp,--no-language-probabilities --port= --host= --public=
        --request-path= --inference-path= --convert --tmp-dir=""",
}
# A value that is a file's name, and that is reported as an unknown flag if the flag before it takes none.
VALUE = "--value"
ACTIONS = {"--version", "--list-devices", "--cache-list"}
COMPLETING = {"--no-conversation", "--in-prefix", "--in-suffix", "--in-prefix-bos"}
# The guide's name for a job, a tool that does it, the flags that choose it, and those that would choose another.
JOBS = [
    ("chat", "llama-cli", ["-cnv"], COMPLETING),
    ("chat", "llama-completion", ["-cnv"], COMPLETING),
    ("chat", "llama-mtmd-cli", [], set()),
    ("complete", "llama-cli", ["-no-cnv"], set()),
    ("complete", "llama-completion", ["-no-cnv"], set()),
    ("gguf-split", "llama-gguf-split", [], {"--merge"}),
    *(
        (job, f"llama-{job}", [], set())
        for job in ["server", "embedding", "tokenize", "bench", "quantize", "imatrix", "perplexity", "eval-callback"]
    ),
    *((tool, tool, [], set()) for tool in WHISPERS),
]


class Flag(NamedTuple):
    spellings: list[str]
    values: list[str]
    variable: str | None = None


@functools.cache
def flags_of(tool):
    if tool in WHISPERS:
        words = (WHISPER + WHISPERS[tool]).split()
        return [Flag(word.rstrip("=").split(","), [VALUE] * word.count("=")) for word in words]
    text = subprocess.run([tool, "--help"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    flags = []
    for entry in re.split(r"\n {0,4}(?=--?[a-zA-Z])", text)[1:]:
        names, placeholder = re.match(r"((?:-[\w.-]+(?:,? +(?=-))?)+)( (?! )\S+(?: END)?)?", entry).groups("")
        values = ["on"] if "[on|off" in placeholder else [VALUE] * len(placeholder.split())
        # The layout of the help misleads for these.
        values = {"--split-max-tensors": [VALUE], "--no-tensor-first-split": []}.get(names, values)
        # An entry may have a flag and then its opposite. A short spelling comes before its long one.
        variable, other = re.search(r"\(env: (LLAMA\w+)\)", entry), []
        spellings = re.split(r",? +", names)
        if "--audio" in spellings:
            spellings, other = ["--image"], ["--audio"]
        elif first := next((index for index, name in enumerate(spellings) if name.startswith("--no-")), 0):
            first -= not spellings[first - 1].startswith("--")
            spellings, other = (spellings[:first], spellings[first:]) if first else (spellings, [])
        flags += [Flag(spellings, values, variable and variable[1])] + [Flag(other, values)] * bool(other)
    assert len(flags) >= 8, text
    return flags


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    ingle("links", folder)
    (folder / VALUE).touch()
    return folder


def remarks(tools, tool, arguments, variables):
    """What a tool says of each flag and variable. It is stopped by a last flag that no tool has."""
    command, environment = [tools / tool, "-v", *arguments, "--last"], {**os.environ, **variables}
    ended = subprocess.run(command, cwd=tools, env=environment, capture_output=True, text=True, timeout=60)
    said = dict(
        re.findall(r"^(?:error: )?(\S+) is (unknown|not supported|ignored(?!: this command))", ended.stderr, re.M)
    )
    assert ended.returncode == 2, ended.stderr
    assert said.pop("--last") == "unknown"
    return said | dict.fromkeys(re.findall(r"(\S+) is ignored: this command", ended.stderr), "unknown")


@pytest.fixture(scope="module")
def fates(tools):
    """For each job, each of the real program's flags with what becomes of it."""
    found = []
    for job, tool, choosing, others in JOBS:
        flags = [flag for flag in flags_of(tool) if (ACTIONS | others).isdisjoint(flag.spellings)]
        # If a flag took too many values, its mark would go unreported.
        # A mark that named a key would not be shown whole.
        marks = {spelling: f"--after{spelling.replace('api-key', '')}" for flag in flags for spelling in flag.spellings}
        marked = [[spelling, *flag.values, marks[spelling]] for flag in flags for spelling in flag.spellings]
        said = remarks(tools, tool, [*choosing, *(word for words in marked for word in words)], {})
        assert {word for word, fate in said.items() if fate == "unknown"} == {words[-1] for words in marked}, tool
        variables = {flag.variable: (flag.values or ["1"])[0] for flag in flags if flag.variable}
        said |= remarks(tools, tool, choosing, variables)
        for flag in flags:
            each = {said.get(name, "supported") for name in [*flag.spellings, flag.variable] if name}
            assert len(each) == 1, (tool, flag, each)
            found.append((job, flag.spellings, each.pop()))
    return found


class Row(NamedTuple):
    """One flag of the guide's tables, which may have wildcards, and the value that is shown with it."""

    jobs: str
    pattern: str
    value: str
    fate: str


def guides_rows():
    groups = {
        "llama.cpp": "chat, complete, server, embedding, imatrix, perplexity, eval-callback, bench, tokenize",
        "whisper.cpp": "whisper-cli, whisper-server",
    }
    for fate, heading in [("not supported", "Refused"), ("ignored", "Ignored")]:
        section = GUIDE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        for jobs, flags in re.findall(r"^\| (.+?) \| (`.+?) \|", section, re.M):
            for pattern, value in re.findall(r"`(-[^` ]+) ?([^`]*)`", flags):
                yield Row(groups.get(jobs, jobs), pattern, value, fate)


ROWS = list(guides_rows())


def row_of(job, spellings):
    rows = (row for row in ROWS if job in row.jobs.split(", "))
    return next((row for row in rows if any(fnmatchcase(name, row.pattern) for name in spellings)), None)


def test_every_flag_and_variable_is_supported_ignored_or_refused_as_the_guide_says(fates):
    found = [(job, spellings[-1], fate, row_of(job, spellings)) for job, spellings, fate in fates]
    assert [(job, name, fate) for job, name, fate, row in found if fate != (row.fate if row else "supported")] == []
    assert set(ROWS) - {row for *_, row in found} == set()


def test_a_refused_flag_is_accepted_at_the_value_that_the_guide_shows(tools):
    tried = set()
    for job, tool, choosing, _ in JOBS:
        rows = {flag.spellings[-1]: row_of(job, flag.spellings) for flag in flags_of(tool)}
        if rows := {name: row for name, row in rows.items() if row and row.value and row not in tried}:
            words = [word for name, row in rows.items() for word in (name, row.value.strip('"'))]
            assert remarks(tools, tool, [*choosing, *words], {}) == dict.fromkeys(rows, "ignored")
            tried |= set(rows.values())
    assert tried == {row for row in ROWS if row.value}


def test_the_guide_names_every_tool_and_each_has_help_and_a_version(tools):
    names = ingle("links").split()
    table = GUIDE.partition("\n## Tools\n")[2].partition("\n## ")[0]
    listed = re.findall(r"`([\w-]+)`", "".join(re.findall(r"^\| (`.+?) \|", table, re.M)))
    assert sorted(names) == sorted(listed) == sorted({job[1] for job in JOBS})
    for name in names:
        assert b"Usage:" in run(tools / name, "-h")
        assert run(tools / name, "--version").startswith(b"ingle ")
    assert run(tools / "llama-server", "--list-devices").startswith(b"cpu: ")


def outputs(tools, tool, *flags):
    """The stdout and stderr of ingle under that name, and then those of the real program."""
    for program in [tools / tool, tool]:
        ended = subprocess.run([program, *map(str, flags)], input="", capture_output=True, text=True, timeout=300)
        assert ended.returncode == 0, ended.stderr
        yield ended.stdout, ended.stderr


def shape(text):
    return re.sub(r" *-?\d+(\.\d+)?", " N", text)


@pytest.fixture(scope="module")
def quick(smol_q8):
    return ["-m", smol_q8, "-t", 1, "-c", 256, "--no-warmup", "-fit", "off", "-fa", "on", "-ngl", 99]


def test_a_completion_and_its_timings_read_as_llama_cpps(tools, quick):
    flags = [*quick, "-p", "The capital of France", "-n", 2, "--temp", 0, "--repeat_penalty", 1, "-no-cnv"]
    (text, log), (real_text, real_log) = outputs(tools, "llama-completion", *flags)
    assert text == real_text
    timings = [[shape(line) for line in re.findall(r"common_perf_print.* eval time.*", it)] for it in (log, real_log)]
    assert len(timings[0]) == 2
    assert timings[0] == timings[1]


YARN = "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 256"


@pytest.fixture(scope="module")
def perplexities(tools, smol_f16, tmp_path_factory):
    """Gives ingle's perplexity and llama.cpp's on a short text, under some flags."""
    text = tmp_path_factory.mktemp("text") / "text.txt"
    text.write_text((DATA / "wikitext-2-eval.txt").read_text(encoding="utf-8")[:2000], encoding="utf-8")

    @functools.cache
    def measure(flags):
        usual = ["-m", smol_f16, "-f", text, "-c", 48, "-b", 48, "--chunks", 1, "-t", 1, "--no-warmup", "-fit", "off"]
        logs = [log for _, log in outputs(tools, "llama-perplexity", *usual, *flags.split())]
        return [float(re.search(r"Final estimate: PPL = ([\d.]+)", log)[1]) for log in logs]

    return measure


@pytest.mark.parametrize(
    ("before", "flags"),
    [
        ("", "--rope-freq-base 1000"),
        ("", "--rope-scale 2"),
        ("", "--rope-freq-scale 0.7"),
        ("--rope-scale 2", "--rope-scaling none"),
        ("--rope-scale 2", "--rope-scaling yarn"),
        (YARN, "--yarn-orig-ctx 16"),
        (YARN, "--yarn-ext-factor 0.5"),
        ("", "--yarn-attn-factor 1.3"),
        (YARN, "--yarn-beta-fast 2"),
        (YARN, "--yarn-beta-slow 16"),
        ("", "--override-kv llama.attention.layer_norm_rms_epsilon=float:0.01,tokenizer.ggml.add_bos_token=bool:true"),
    ],
)
def test_an_override_changes_the_perplexity_as_it_does_llama_cpps(perplexities, before, flags):
    ours, theirs = perplexities(f"{before} {flags}".strip())
    assert ours == pytest.approx(theirs, rel=0.005)
    assert ours != pytest.approx(perplexities(before)[0], rel=0.02)


def test_embeddings_are_laid_out_as_llama_cpps(tools, quick):
    (text, _), (real_text, _) = outputs(
        tools, "llama-embedding", *quick, "--pooling", "mean", "-p", "Hello\\nWorld", "--embd-output-format", ""
    )
    assert shape(text) == shape(real_text)
    numbers = [[float(number) for number in re.findall(r"-?\d\.\d+", it)] for it in (text, real_text)]
    assert numbers[0] == pytest.approx(numbers[1], abs=0.011)


def test_a_benchmark_has_llama_cpps_columns_and_fields(tools, smol_q8):
    flags = ["-m", smol_q8, "-p", 1, "-n", 0, "-r", 1, "-t", 1, "--no-warmup"]
    tables = [text.splitlines() for text, _ in outputs(tools, "llama-bench", *flags, "-ub", "1-2")]
    titles = [[title.strip() for title in table[0].split("|")] for table in tables]
    assert titles[0] == titles[1]
    [row], [real_row] = (json.loads(text) for text, _ in outputs(tools, "llama-bench", *flags, "-o", "json"))
    same = ["model_filename", "model_size", "model_n_params", "n_ubatch", "n_threads", "type_k", "n_prompt", "n_gen"]
    assert [row[name] for name in same] == [real_row[name] for name in same]
    assert row["avg_ns"] * row["avg_ts"] == pytest.approx(1e9, rel=1e-3)


@contextlib.contextmanager
def listening(command, words, variables):
    """The URL of a server, once it has said the words that scripts wait for."""
    environment = {**os.environ, **variables}
    with subprocess.Popen([*map(str, command)], stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            line = server.stderr.readline()
            assert f"{words} http://{variables.get('LLAMA_ARG_HOST', '127.0.0.1')}:" in line
            yield line.split()[-1]
        finally:
            server.kill()


def test_llama_server_takes_its_settings_from_variables_and_flags(tools, smol_q8):
    variables = {"LLAMA_ARG_MODEL": str(smol_q8), "LLAMA_ARG_PORT": "0", "LLAMA_ARG_N_PARALLEL": "3"}
    variables |= {"LLAMA_ARG_ALIAS": "variable", "LLAMA_API_KEY": "variable", "LLAMA_ARG_ENDPOINT_METRICS": "1"}
    variables |= {"LLAMA_ARG_HOST": "127.0.0.2"}
    flags = [
        "-a",
        "flag,other",
        "--api-key",
        "flag",
        "--jinja",
        "--no-mmap",
        "--no-host",
        "--grammar",
        'root ::= "Yes"',
        "-t",
        1,
    ]
    flags += ["--chat-template", "{{ a }}{{ b }}", "--chat-template-kwargs", '{"a": "A", "b": "B"}']
    asked = {"messages": [{"role": "user", "content": "Hi"}], "chat_template_kwargs": {"b": "C"}}
    with listening([tools / "llama-server", *flags], "server is listening on", variables) as url:
        assert httpx2.get(f"{url}/slots", headers={"x-api-key": "variable"}).status_code == 401
        with httpx2.Client(base_url=url, headers={"x-api-key": "flag"}, timeout=300) as client:
            assert len(client.get("/slots").json()) == 3
            assert client.post("/apply-template", json=asked).json()["prompt"] == "AC"
            reply = client.post("/v1/chat/completions", json=asked).json()
            assert (reply["model"], reply["choices"][0]["message"]["content"]) == ("flag", "Yes")


@pytest.mark.parametrize(
    ("flags", "variables", "closed"),
    [
        ("--no-webui --no-slots --slots --metrics", {"LLAMA_ARG_UI": "1"}, {"webui"}),
        ("--no-slots", {"LLAMA_ARG_ENDPOINT_METRICS": "0"}, {"endpoint_slots", "endpoint_metrics"}),
        ("", {"LLAMA_ARG_WEBUI": "false", "LLAMA_ARG_NO_ENDPOINT_SLOTS": "1"}, {"webui", "endpoint_slots"}),
    ],
)
def test_a_route_that_is_turned_off_is_not_served(tools, smol_q8, flags, variables, closed):
    routes = {"webui": "/", "endpoint_slots": "/slots", "endpoint_metrics": "/metrics"}
    command = [tools / "llama-server", "-m", smol_q8, "--port", 0, "-t", 1, "-c", 256, *flags.split()]
    with listening(command, "server is listening on", variables) as url, httpx2.Client(base_url=url) as client:
        props = client.get("/props").json()
        for name, route in routes.items():
            assert (props[name], client.get(route).status_code) == ((False, 404) if name in closed else (True, 200))
        assert client.get("/health").is_success


def test_whisper_cli_and_its_server_hear_alike(tools):
    flags = ["-m", download("openai/whisper-tiny"), "-t", 1, "-bs", 1, "-d", 2400, "-ml", 1, "-sow", "-fa", "-dev", 0]
    text = run(tools / "whisper-cli", *flags, "-nt", DATA / "jfk.wav").decode()
    assert re.findall(r"(?m)^ ?(\w+)", text.lower()) == ["and", "so", "my", "fellow", "americans"]
    command = [tools / "whisper-server", *flags, "--port", 0, "--convert"]
    with listening(command, "whisper server listening at", {}) as url:
        files = {"file": (DATA / "jfk.wav").read_bytes()}
        reply = httpx2.post(f"{url}/inference", files=files, data={"response_format": "text"}, timeout=300)
    assert [line.strip() for line in reply.text.splitlines()] == text.splitlines()
