"""gptme's command. Each line of input is a turn; its outcome is printed."""

import json
import os
import subprocess
import sys
from pathlib import Path


def turn(url, store, prompt, api, model):
    log = Path(store).parent
    environment = os.environ | {
        "PATH": os.defpath,
        "GPTME_LOGS_HOME": str(log.parent),
        "GPTME_TIKTOKEN_TIMEOUT": "0",  # It would download a vocabulary.
        "OPENAI_BASE_URL": url,
        "ANTHROPIC_BASE_URL": url.removesuffix("/v1"),
        "ANTHROPIC_API_KEY" if api == "anthropic" else "OPENAI_API_KEY": "not-a-key",
    }
    provider = {"chat": "local", "responses": "openai", "anthropic": "anthropic"}[api]
    command = [Path(sys.executable).with_name("gptme"), "--name", log.name, "--model", f"{provider}/{model}"]
    command += ["--non-interactive", "--tools", "shell", "--tool-format", "tool", "--system", "short", prompt]
    done = subprocess.run(
        command, env=environment, cwd=os.environ["HOME"], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    return "ok" if done.returncode == 0 else done.stdout[-1000:] + done.stderr[-1000:]


for line in sys.stdin:
    print(json.dumps(turn(**json.loads(line))), flush=True)
