"""Codex CLI, Claude Code and opencode themselves, each through a loop of tools.

The model takes a step only once its cue is in the prompt. The cues are the texts of files and the model's own earlier
thoughts, so the last answer shows that each tool ran, and that its result and the reasoning came back to the server.
"""

import json
import os
import sys
from pathlib import Path

import pytest
from PIL import Image

from agents import workplace
from scripted import Step, calling, thinking, write_model

VAULT = [sys.executable, str(Path(__file__).with_name("mcp_vault.py"))]
# Its output is not in its text.
COMMAND = "tr a-z A-Z < first.txt | tee shouted.txt"
UNSEEN = "this model reads only text"
# The chapters do not fit in this beside any agent's instructions.
SMALL_CONTEXT = 38_000
CHAPTERS = 8
DONE = "All of the work is done."


def furnish(project):
    (project / "first.txt").write_text("marmalade")
    (project / "second.txt").write_text("gooseberry")
    Image.new("RGB", (64, 64), "red").save(project / "red.png")


def codex(place, *flags):
    furnish(place.project)
    with (place.home / ".codex/config.toml").open("a") as settings:
        arguments = json.dumps([VAULT[1], str(place.project)])
        settings.write(f'[mcp_servers.vault]\ncommand = "{VAULT[0]}"\nargs = {arguments}\nrequired = true\n')
    fixed = ["--strict-config", "--skip-git-repo-check", "--sandbox", "workspace-write"]
    return place.run("codex", "exec", *fixed, *flags, "Begin.").strip()


def test_codex_runs_a_command_calls_into_a_namespace_and_views_an_image(tmp_path):
    script = [
        Step("Begin.", thinking("A shell will do.") + calling("exec_command", cmd=COMMAND)),
        Step("MARMALADE", "The reasoning was lost."),
        Step(["MARMALADE", "A shell will do."], calling("mcp__vault__read_note", file="second.txt")),
        Step("gooseberry", calling("view_image", path="red.png")),
        Step(UNSEEN, DONE),
    ]
    with workplace(tmp_path, script) as place:
        # Codex offers its hosted search by default.
        assert codex(place, "--config", "web_search=cached") == DONE
    assert (place.project / "shouted.txt").read_text() == "MARMALADE"


def test_codex_applies_a_patch_and_searches_for_a_tool(tmp_path):
    patch = '*** Begin Patch\n*** Add File: new.py\n+print("Zoë\\n")\n*** End Patch\n'
    script = [
        Step("Begin.", calling("apply_patch", input=patch)),
        Step("A new.py", calling("tool_search", query="vault note")),
        Step("Tools found", calling("mcp__vault__read_note", file="second.txt")),
        Step("gooseberry", DONE),
    ]
    with workplace(tmp_path, script) as place:
        assert codex(place, "--model", "gpt-5.5") == DONE
    assert (place.project / "new.py").read_text() == 'print("Zoë\\n")\n'


def test_claude_code_keeps_its_reasoning_loads_a_deferred_tool_and_reads_an_image(tmp_path):
    script = [
        Step("Begin.", thinking("A shell will do.") + calling("Bash", command=COMMAND)),
        Step("MARMALADE", "The reasoning was lost."),
        Step(
            ["MARMALADE", "A shell will do."], "Loading." + calling("ToolSearch", query="select:mcp__vault__read_note")
        ),
        Step("Loading.", calling("mcp__vault__read_note", file="second.txt")),
        Step("gooseberry", calling("Read", file_path="red.png")),
        Step(UNSEEN, DONE),
    ]
    with workplace(tmp_path, script) as place:
        furnish(place.project)
        servers = json.dumps({"mcpServers": {"vault": {"command": VAULT[0], "args": [VAULT[1], str(place.project)]}}})
        allowed = "Bash,mcp__vault__read_note"
        assert place.run("claude", "-p", "Begin.", "--mcp-config", servers, "--allowedTools", allowed).strip() == DONE
    assert (place.project / "shouted.txt").read_text() == "MARMALADE"


def test_claude_code_goes_on_after_a_call_that_the_token_limit_cut_off(tmp_path):
    script = [
        Step("Begin.", 'Well.<tool_call>\n{"name": "Bash", "arguments": {"command": "ec'),
        Step("InputValidationError", DONE),
    ]
    with workplace(tmp_path, script) as place:
        # The text and the cut call are a token each.
        settings = json.dumps({"env": {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": "2"}})
        assert place.run("claude", "-p", "Begin.", "--settings", settings).strip() == DONE


def test_opencode_keeps_its_reasoning_through_two_tools(tmp_path):
    script = [
        Step("Begin.", thinking("A shell will do.") + calling("bash", command=COMMAND)),
        Step("MARMALADE", "The reasoning was lost."),
        Step(["MARMALADE", "A shell will do."], calling("read", filePath="second.txt")),
        Step("gooseberry", DONE),
    ]
    with workplace(tmp_path, script) as place:
        furnish(place.project)
        assert place.run("opencode", "run", "Begin.").strip() == DONE
    assert (place.project / "shouted.txt").read_text() == "MARMALADE"


def overflowing(tool, argument, asked_to_compact):
    """Reads chapters until it is asked for a summary, and is done once it sees that summary."""
    steps = [Step(f"End of {page}.", calling(tool, **{argument: f"cat {page + 1}.txt"})) for page in range(CHAPTERS)]
    return [*steps, Step(asked_to_compact, "<summary>It was long.</summary>"), Step("It was long.", DONE)]


def write_chapters(project):
    for page in range(1, CHAPTERS + 1):
        (project / f"{page}.txt").write_text("word " * 1000 + f"End of {page}.")


def test_claude_code_compacts_when_the_context_is_smaller_than_it_was_told(tmp_path):
    with workplace(tmp_path, overflowing("Bash", "command", "<summary>"), SMALL_CONTEXT) as place:
        write_chapters(place.project)
        settings = json.dumps({"env": {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "1000000"}})
        assert place.run("claude", "-p", "End of 0.", "--settings", settings).strip() == DONE


def test_opencode_compacts_when_the_context_is_smaller_than_it_was_told(tmp_path):
    with workplace(tmp_path, overflowing("bash", "command", "anchored summary"), SMALL_CONTEXT) as place:
        write_chapters(place.project)
        # Its status counts the refusal, though it recovers.
        assert place.run("opencode", "run", "End of 0.", status=1).strip().endswith(DONE)


def test_codex_compacts_as_it_nears_the_context_that_it_was_told(tmp_path):
    with workplace(tmp_path, overflowing("exec_command", "cmd", "CONTEXT CHECKPOINT"), SMALL_CONTEXT) as place:
        write_chapters(place.project)
        window = f"model_context_window={SMALL_CONTEXT}"
        assert place.run("codex", "exec", "--skip-git-repo-check", "--config", window, "End of 0.").strip() == DONE


@pytest.mark.parametrize(
    ("agent", "call", "arguments"),
    [
        ("claude", calling("Bash", command=COMMAND), ["-p", "Begin.", "--allowedTools", "Bash"]),
        (
            "codex",
            calling("exec_command", cmd=COMMAND),
            ["exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "Begin."],
        ),
        ("opencode", calling("bash", command=COMMAND), ["run", "Begin."]),
    ],
    ids=["claude", "codex", "opencode"],
)
def test_launch_points_an_agent_at_its_own_server_and_leaves_its_settings(tmp_path, agent, call, arguments):
    launched = write_model(tmp_path / "launched", [Step("Begin.", call), Step("MARMALADE", DONE)])
    # The agent's own settings name another server, whose model gives another answer.
    with workplace(tmp_path, [Step("Begin.", "Wrong server.")]) as place:
        furnish(place.project)
        settings = {file: file.read_bytes() for file in place.home.rglob("*") if file.is_file()}
        launch = [os.environ["INGLE"], "launch", agent, launched, "-t", 1, "--device", "cpu", "-c", 65536]
        assert DONE in place.run(*launch, "--", *arguments)
        assert {file: file.read_bytes() for file in settings} == settings
    assert (place.project / "shouted.txt").read_text() == "MARMALADE"
