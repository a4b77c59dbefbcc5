"""nanobot, with its configuration three folders above the store. Each line of input is a turn."""

import asyncio
import json
import sys
from base64 import b64decode
from pathlib import Path

import tiktoken
from loguru import logger
from nanobot import Nanobot
from nanobot.utils import token_encoding

logger.remove()
# It would download a vocabulary to count tokens. This one counts bytes.
BYTES = {bytes([number]): number for number in range(256)}
token_encoding._encoding = tiktoken.Encoding("bytes", pat_str=r"\S+|\s+", mergeable_ranks=BYTES, special_tokens={})


async def turn(url, store, prompt, api, model, picture=None):
    home = Path(store).parents[2]
    workspace = home / "workspace"
    (workspace / ".nanobot").mkdir(parents=True, exist_ok=True)
    (workspace / ".nanobot" / "workspace-id").write_text(Path(store).parent.name)
    provider = "anthropic" if api == "anthropic" else "custom"
    server = {"apiKey": "not-a-key", "apiBase": url.removesuffix("/v1") if api == "anthropic" else url}
    defaults = {"model": model, "provider": provider, "workspace": str(workspace)}
    (home / "config.json").write_text(json.dumps({"agents": {"defaults": defaults}, "providers": {provider: server}}))
    media = []
    if picture:
        (workspace / "plan.png").write_bytes(b64decode(picture))
        media.append(str(workspace / "plan.png"))
    async with Nanobot.from_config(home / "config.json") as bot:
        result = await bot.run(prompt, session_key="cli:s1", media=media)
    return result.error or "ok"


for line in sys.stdin:
    print(json.dumps(asyncio.run(turn(**json.loads(line)))), flush=True)
