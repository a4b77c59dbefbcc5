"""Seeded generators of benchmark stores. They imitate the hosts' records, and import nothing from convdoctor."""

from __future__ import annotations

import base64
import gzip
import json
import os
import random
import sqlite3
import struct
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

MB = 10**6
_VOCABULARY = [
    *("tide", "pier", "ferry", "crew", "cargo", "route", "berth", "signal", "anchor", "the", "of", "to", "is", "and"),
    *("return", "def", "self", "None", "import", "error", "line", "value"),
]
REJECTION = (
    'API Error: 400 {"type":"error","error":{"type":"invalid_request_error","message":'
    '"messages.412.content.0.tool_result: content cannot be empty if `is_error` is true"}}'
)
_RARE = ["façade", "⚓", "港口", "🚢", '"said"', "D:\\logs", "\t", "\x1b[1m"]


class Prose:
    """Text whose lengths are log-normal, as tool output is, with a little of everything that needs escaping."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        words = self.random.choices([*_VOCABULARY * 36, *_RARE], k=50_000)
        self._stock = "".join(word + ("\n" if index % 9 == 8 else " ") for index, word in enumerate(words))

    def __call__(self, median: int, longest: int = 60_000) -> str:
        length = min(longest, 8 + int(median * self.random.lognormvariate(0, 1.4)))
        start = self.random.randrange(len(self._stock) - length)
        return self._stock[start : start + length].strip() + "."


def _line(record: Any) -> bytes:
    return json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def _screenshot(noise: random.Random) -> dict[str, Any]:
    width, height = noise.randrange(300, 700), noise.randrange(250, 550)
    pixels = zlib.compress(b"".join(b"\0" + noise.randbytes(width) for _ in range(height)), 0)
    sections = [b"IHDR" + struct.pack(">2I5B", width, height, 8, 0, 0, 0, 0), b"IDAT" + pixels, b"IEND"]
    framed = (struct.pack(">I", len(s) - 4) + s + struct.pack(">I", zlib.crc32(s)) for s in sections)
    data = base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


class Transcript:
    """A Claude Code session: a record for each block, parallel calls, thinking, screenshots and bookkeeping."""

    def __init__(self, seed: int, small: bool) -> None:
        self.project = "/srv/harbour"
        self.prose, self.small = Prose(seed), small
        self.random = self.prose.random
        self.session, self.tip = self._uuid(), None
        self.clock = datetime(2026, 1, 1)

    def _uuid(self) -> str:
        return str(uuid.UUID(bytes=self.random.randbytes(16), version=4))

    def _record(self, kind: str, **fields: Any) -> bytes:
        parent, self.tip = self.tip, self._uuid()
        self.clock += timedelta(seconds=1)
        head = {"parentUuid": parent, "isSidechain": False, "userType": "external", "cwd": self.project}
        about = {"sessionId": self.session, "version": "2.1.30", "gitBranch": "main", "type": kind}
        return _line({**head, **about, **fields, "uuid": self.tip, "timestamp": f"{self.clock.isoformat()}.000Z"})

    def _user(self, content: Any, **fields: Any) -> bytes:
        return self._record("user", message={"role": "user", "content": content}, **fields)

    def _reply(self, blocks: list[dict[str, Any]]) -> Iterator[bytes]:
        name = self.random.randbytes(12).hex()
        usage = {"input_tokens": 4, "cache_creation_input_tokens": 812, "cache_read_input_tokens": 90_114}
        usage |= {"output_tokens": 377, "service_tier": "standard"}
        for block in blocks:
            message = {"model": "claude-sonnet-4-5-20250929", "id": f"msg_{name}", "type": "message"}
            message |= {"role": "assistant", "content": [block], "stop_reason": None, "stop_sequence": None}
            yield self._record("assistant", requestId=f"req_{name}", message={**message, "usage": usage})

    def _call_id(self) -> str:
        return f"toolu_{self.random.randbytes(12).hex()}"

    def result(self, call_id: str) -> bytes:
        if not self.small and self.random.random() < 0.008:
            output, copy = [_screenshot(self.random)], {}
        else:
            output = self.prose(60 if self.small else 1000)
            copy = {"stdout": output, "stderr": "", "interrupted": False}
        return self._user([{"tool_use_id": call_id, "type": "tool_result", "content": output}], toolUseResult=copy)

    def turn(self) -> Iterator[bytes]:
        yield _line({"type": "file-history-snapshot", "messageId": self._uuid(), "snapshot": {"files": {}}})
        yield self._user(self.prose(120, 4000))
        for _ in range(self.random.randrange(1, 13)):
            signature = base64.b64encode(self.random.randbytes(300)).decode()
            lead = [{"type": "thinking", "thinking": self.prose(300, 8000), "signature": signature}]
            lead = lead * (self.random.random() < 0.4)
            lead += [{"type": "text", "text": self.prose(100, 3000)}] * (self.random.random() < 0.5)
            ids = [self._call_id() for _ in range(self.random.choice([1] * 17 + [2, 2, 3]))]
            arguments = ({"command": self.prose(80, 20_000), "description": "check"} for _ in ids)
            calls = [{"type": "tool_use", "id": i, "name": "Bash", "input": next(arguments)} for i in ids]
            yield from self._reply(lead + calls)
            yield from map(self.result, ids)
        yield from self._reply([{"type": "text", "text": self.prose(400, 6000)}])
        yield self._record("system", subtype="turn_duration", durationMs=4100, isMeta=False)

    def compaction(self) -> Iterator[bytes]:
        earlier, self.tip = self.tip, None
        facts = {"logicalParentUuid": earlier, "compactMetadata": {"trigger": "auto", "preTokens": 160_000}}
        yield self._record("system", subtype="compact_boundary", content="Conversation compacted", **facts)
        yield self._user(self.prose(3000, 9000), isCompactSummary=True)

    def fault(self) -> Iterator[bytes]:
        """An error result with no content, which every version sends and the provider rejects."""
        call_id = self._call_id()
        yield from self._reply([{"type": "tool_use", "id": call_id, "name": "Bash", "input": {}}])
        yield self._user([{"tool_use_id": call_id, "type": "tool_result", "content": "", "is_error": True}])

    def rejection(self) -> bytes:
        message = {"model": "<synthetic>", "role": "assistant", "content": [{"type": "text", "text": REJECTION}]}
        return self._record("assistant", message=message, isApiErrorMessage=True)


def transcript(
    path: Path, megabytes: float, compacted: bool = True, small: bool = False, fault: bool = False, seed: int = 1
) -> None:
    session, since = Transcript(seed, small), 0
    with open(path, "wb") as file:
        while file.tell() < megabytes * MB:
            if compacted and file.tell() - since > 4 * MB:
                file.writelines(session.compaction())
                since = file.tell()
            file.writelines(session.turn())
        file.writelines(session.fault() if fault else ())


def transcripts(folder: Path, count: int) -> None:
    folder.mkdir()
    session = Transcript(1, small=False)
    for _ in range(count):
        session.session, session.tip = session._uuid(), None
        (folder / f"{session.session}.jsonl").write_bytes(b"".join(line for _ in range(4) for line in session.turn()))


def home(folder: Path, count: int) -> None:
    """Sessions of 1 MB in twenty projects, an hour apart. The 41st newest is in `project`, and has failed."""
    session = Transcript(1, small=False)
    for number in range(count):
        project = folder / (f"other-{number % 20}" if number % 20 else "project")
        session.session, session.tip, session.project = session._uuid(), None, str(project)
        path = folder / ".claude" / "projects" / str(project).replace(os.sep, "-") / f"{session.session}.jsonl"
        project.mkdir(parents=True, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            while file.tell() < MB:
                file.writelines(session.turn())
            if number == 40:
                file.writelines([*session.fault(), session.rejection()])
        saved = time.time() - 3600 * (number + 1)
        os.utime(path, (saved, saved))


def chat_messages(prose: Prose, count: int, faults: int = 0) -> Iterator[dict[str, Any]]:
    """Turns of four messages. The first `faults` of them have cut-off arguments and no result."""
    for turn in range(count // 4):
        arguments = json.dumps({"query": prose(20, 200)})[: -2 if turn < faults else None]
        call = {"id": f"call_{turn}", "type": "function", "function": {"name": "search", "arguments": arguments}}
        yield {"role": "user", "content": prose(50, 2000)}
        yield {"role": "assistant", "content": None, "tool_calls": [call]}
        if turn >= faults:
            yield {"role": "tool", "tool_call_id": call["id"], "content": prose(100, 4000)}
        yield {"role": "assistant", "content": prose(80, 2000)}


def message_log(path: Path, count: int, faults: int) -> None:
    path.write_bytes(b"".join(map(_line, chat_messages(Prose(1), count, faults))))


def message_table(path: Path, conversations: int, length: int, faults: int = 0) -> None:
    """One JSON message a row, the conversations' rows interleaved, and no index but the key."""
    prose = Prose(1)
    threads = [chat_messages(prose, length, faults) for _ in range(conversations)]
    rows = ((f"thread-{n}", json.dumps(m)) for step in zip(*threads, strict=True) for n, m in enumerate(step))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id TEXT, message TEXT)")
        database.executemany("INSERT INTO messages (session_id, message) VALUES (?, ?)", rows)


def copy_to_postgres(path: Path, url: str) -> None:
    import psycopg

    with closing(sqlite3.connect(path)) as source, psycopg.connect(url) as target:
        target.execute("CREATE TABLE messages (id bigserial PRIMARY KEY, session_id text, message text)")
        with target.cursor().copy("COPY messages FROM STDIN") as copy:
            for row in source.execute("SELECT * FROM messages"):
                copy.write_row(row)
        target.execute("ANALYZE")


def export(path: Path, layout: str, conversations: int) -> None:
    """Conversations of 10 kB: as `lines` of messages that name their session, as one `array`, or as `gzip` lines."""
    prose = Prose(1)
    samples = [list(chat_messages(prose, 40)) for _ in range(500)]
    with gzip.open(path, "wb", 1) if layout == "gzip" else path.open("wb") as file:
        if layout == "lines":
            lines = [[_line(message)[1:] for message in messages] for messages in samples]
            for number in range(conversations):
                file.writelines(b'{"session_id":"s%d",%s' % (number, rest) for rest in lines[number % 500])
            return
        chats = [_line({"messages": messages}) for messages in samples]
        opening, comma, end = (b"[", b",", b"]") if layout == "array" else (b"", b"", b"")
        file.writelines((comma if number else opening) + chats[number % 500] for number in range(conversations))
        file.write(end)


def request(path: Path) -> None:
    """A sound Anthropic request of 1 MB, with tool results of 1.5 kB."""
    prose, messages = Prose(1), [{"role": "user", "content": "Read them all."}]
    for number in range(640):
        call = {"type": "tool_use", "id": f"toolu_{number:022}", "name": "read", "input": {"path": prose(20, 60)}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": prose(1500, 1500)}
        messages += [
            {"role": "assistant", "content": [{"type": "text", "text": prose(80, 200)}, call]},
            {"role": "user", "content": [result]},
        ]
    path.write_bytes(_line({"model": "claude-sonnet-4-5", "max_tokens": 1000, "messages": messages}))


def segment(path: Path, megabytes: float) -> None:
    """An Autolith segment, with a usage record after each model reply."""

    def literal(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    def wire(**item: Any) -> str:
        return ":WIRE-JSON\n " + literal(json.dumps(item, ensure_ascii=False, separators=(",", ":")))

    def records(prose: Prose, call_id: str) -> Iterator[tuple[str, str]]:
        asked, output, said = prose(120, 4000), prose(1000), [{"type": "output_text", "text": prose(400, 6000)}]
        usage = '(:REQUEST-NUMBER 1 :USAGE\n  (("completion_tokens" 42) ("cost" 1.25d-4) ("prompt_tokens" 1860)))'
        user = wire(type="message", role="user", content=[{"type": "input_text", "text": asked}])
        yield "MESSAGE", f":ROLE :USER :CONTENT\n {literal(asked)} {user}"
        arguments = json.dumps({"command": prose(80, 20_000)})
        yield "PROVIDER-ITEM", wire(type="function_call", call_id=call_id, name="run", arguments=arguments)
        yield "PROVIDER", f":METADATA\n {usage}"
        result = wire(type="function_call_output", call_id=call_id, output=output)
        yield "TOOL-RESULT", f':CALL-ID "{call_id}" :TOOL "run" :STATUS :OK :OUTPUT\n {literal(output)} {result}'
        yield "PROVIDER-ITEM", wire(type="message", role="assistant", content=said)
        yield "PROVIDER", f":METADATA\n {usage}"

    path.parent.mkdir(parents=True)
    prose, sequence = Prose(1), 0
    with open(path, "wb") as file:
        header = f':ID "{path.parent.name}" :CREATED-AT 3997253067 :MODEL "example-large" :CHUNK-START-SEQUENCE 1'
        file.write(f"(:CONVERSATION :VERSION 2 {header})\n".encode())
        while file.tell() < megabytes * MB:
            for kind, body in records(prose, f"call_{sequence}"):
                sequence += 1
                file.write(f"(:{kind} :SEQ {sequence} :TIME {3997253067 + sequence} {body})\n".encode())


def strands_session(folder: Path, count: int) -> None:
    """A session of Strands Agents, which has a file for each message."""
    prose, agent = Prose(1), folder / "session_s1" / "agents" / "agent_default"
    (agent / "messages").mkdir(parents=True)
    state = {"agent_id": "default", "conversation_manager_state": {"removed_message_count": 0}}
    (agent / "agent.json").write_text(json.dumps(state))
    for number in range(count):
        call_id = f"tooluse_{number // 4}"
        block = [
            {"text": prose(50, 2000)},
            {"toolUse": {"toolUseId": call_id, "name": "search", "input": {"query": prose(20, 200)}}},
            {"toolResult": {"toolUseId": call_id, "status": "success", "content": [{"text": prose(100, 4000)}]}},
            {"text": prose(80, 2000)},
        ][number % 4]
        record = {"message": {"role": "assistant" if number % 2 else "user", "content": [block]}, "message_id": number}
        (agent / "messages" / f"message_{number}.json").write_text(json.dumps(record, indent=2))


def cassette(path: Path, count: int) -> None:
    """A VCR cassette of requests with twenty messages each, and the headers that an SDK sends."""
    import yaml

    prose, interactions = Prose(1), []
    for number in range(count):
        body = json.dumps({"model": "gpt-4o", "messages": list(chat_messages(prose, 20))[:-1]})
        headers = {f"x-header-{index}": [f"value {number}"] for index in range(16)}
        request = {"body": body, "headers": headers, "method": "POST", "uri": "https://llm.test/v1/chat/completions"}
        reply = json.dumps({"choices": [{"message": {"role": "assistant", "content": prose(80, 2000)}}]})
        response = {"body": {"string": reply}, "headers": json.loads(json.dumps(headers)), "status": {"code": 200}}
        interactions.append({"request": request, "response": response})
    path.write_text(yaml.dump({"interactions": interactions, "version": 1}, Dumper=yaml.CSafeDumper))
