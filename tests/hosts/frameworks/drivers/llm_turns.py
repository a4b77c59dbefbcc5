"""llm's command. Each line of input is a turn; its outcome is printed."""

import json
import os
import sys
from base64 import b64decode
from pathlib import Path

from click.testing import CliRunner
from llm.cli import cli

TOOL = 'def look_up() -> str:\n    "Says whether the kiln is free."\n    return "The kiln is free."'


def turn(url, store, prompt, api, model, picture=None, fragment=None):
    os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="not-a-key", LLM_USER_PATH=os.environ["HOME"])
    words = [prompt, "--database", store, "--model", model, "--functions", TOOL]
    if Path(store).exists():
        words.append("--continue")
    if picture:
        words += ["--attachment-type", "-", "image/png"]
    if fragment:
        Path(store).with_name("notes.txt").write_text(fragment)
        words += ["--fragment", str(Path(store).with_name("notes.txt"))]
    done = CliRunner().invoke(cli, ["prompt", *words], input=b64decode(picture or ""))
    return "ok" if done.exit_code == 0 else f"{done.output} {done.exception!r}"


for line in sys.stdin:
    print(json.dumps(turn(**json.loads(line))), flush=True)
