import os

import pytest

from convdoctor.errors import UsageError
from convdoctor.wire.launching.agents import recognise
from convdoctor.wire.launching.launch import without_proxy_for_loopback
from convdoctor.wire.launching.wrappers import apply_env, program_index


@pytest.mark.parametrize(
    ("command", "host", "rest"),
    [
        ("/opt/bin/claude -p hi", "claude-code", "-p hi"),
        (r"C:\npm\Codex.CMD exec", "codex", "exec"),
        ("goose.exe run", "goose", "run"),
        ("npx -y @anthropic-ai/claude-code@2.1.0 -c", "claude-code", "-c"),
        ("npx.cmd -p @openai/codex codex resume", "codex", "resume"),
        ("bunx opencode-ai@latest run", "opencode", "run"),
        ("pnpm dlx @google/gemini-cli", "gemini", ""),
        ("uvx --python 3.12 openhands==1.16.0 --resume 1", "openhands", "--resume 1"),
        ("uv tool run --from hermes-agent hermes chat", "hermes", "chat"),
        ("node /lib/node_modules/@anthropic-ai/claude-code/cli.js -r", "claude-code", "-r"),
        ("/usr/bin/env -u A B=1 nice -n 5 npx @qwen-code/qwen-code -c", "qwen-code", "-c"),
        ("python claude", None, "claude"),
        ("npx @someone/claude x", None, "x"),
        ("npx -y", None, "-y"),
    ],
)
def test_the_agent_is_found_behind_paths_and_runners(command, host, rest):
    words = apply_env(command.split())
    index = program_index(words)
    assert (recognise(words[index]).host, words[index + 1 :]) == (host, rest.split())


def test_env_takes_effect_before_the_configuration_is_read(home):
    os.environ["GONE"] = "1"
    assert apply_env(["env", "--unset=GONE", "-C", str(home), "KEPT=a=b", "codex", "A=1"]) == ["codex", "A=1"]
    assert ("GONE" in os.environ, os.environ["KEPT"], home.samefile(".")) == (False, "a=b", True)


@pytest.mark.parametrize("words", [["env", "A=1"], ["env", "-S", "A=1 claude"]])
def test_an_env_that_is_not_understood_is_refused(words):
    with pytest.raises(UsageError, match="Nothing was started"):
        apply_env(words)


@pytest.mark.parametrize(("before", "after"), [("corp.test", "corp.test,127.0.0.1,localhost"), ("*", "*")])
def test_loopback_joins_the_hosts_that_bypass_a_proxy(before, after):
    os.environ["NO_PROXY"] = before
    assert without_proxy_for_loopback() == {"NO_PROXY": after, "no_proxy": after}
