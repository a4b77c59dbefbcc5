"""Writing Claude Code transcripts, and checking their links. It imports nothing from convdoctor."""

import json
from datetime import UTC, datetime, timedelta

SESSION = "7c6f1da2-9cb7-4174-8123-8e1d2cbe53a8"
OLD, NEW = "2.0.77", "2.1.358"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAQAAAAECAIAAAAmkwkpAAAAEElEQVR42mM4oaAARwzEcQC3wxCBaPxYhAAAAABJRU5ErkJggg=="


def text(words):
    return {"type": "text", "text": words}


def thinking(signature="c2lnbmVk" * 8):
    return {"type": "thinking", "thinking": "hmm", "signature": signature}


def call(id, **fields):
    return {"type": "tool_use", "id": id, "name": "Read", "input": {"file_path": "a.txt"}, **fields}


def result(id, content="output", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **fields}


def image(data=PNG):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


class Transcript:
    """Each record is the child of the one before and ten seconds newer, unless its fields say otherwise."""

    def __init__(self, version):
        self.version, self.records, self.last = version, [], None

    def add(self, type, **fields):
        number = len(self.records)
        time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=10 * number)
        record = {
            "parentUuid": self.last,
            "isSidechain": False,
            "cwd": "/project",
            "sessionId": SESSION,
            "version": self.version,
            "type": type,
            "uuid": f"00000000-0000-4000-8000-{number:012}",
            "timestamp": time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            **fields,
        }
        self.records.append(record)
        self.last = record["uuid"]
        return record

    def user(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def reply(self, *blocks, id=None, model="claude-sonnet-4-5", **fields):
        """One record a block."""
        message = {"id": id or f"msg_{len(self.records)}", "role": "assistant", "model": model}
        return [self.add("assistant", message={**message, "content": [block]}, **fields) for block in blocks]

    def turn(self, name):
        return [self.user(f"{name} asked"), *self.reply(text(f"{name} answered"))]

    def error(self, words, **fields):
        return self.reply(text(words), model="<synthetic>", isApiErrorMessage=True, **fields)[0]

    def point(self, record, **fields):
        self.records.append({"type": "last-prompt", "leafUuid": record["uuid"], "sessionId": SESSION, **fields})

    def compact(self, *preserved):
        boundary = self.add("system", subtype="compact_boundary", parentUuid=None, logicalParentUuid=self.last)
        anchor, uuids = self.user("summary", isCompactSummary=True)["uuid"], [r["uuid"] for r in preserved]
        if uuids:
            boundary["compactMetadata"] = {
                "preservedSegment": {"headUuid": uuids[0], "anchorUuid": anchor, "tailUuid": uuids[-1]},
                "preservedMessages": {"anchorUuid": anchor, "uuids": uuids, "allUuids": list(uuids)},
            }
        return boundary

    def lines(self):
        return [json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in self.records]

    def save(self, folder, lines=None):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{SESSION}.jsonl"
        path.write_bytes(b"".join(lines or self.lines()))
        return path


def records_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def broken_links(path):
    """Every uuid that a record names and no record has."""
    records = records_of(path)
    named = [record.get(key) for record in records for key in ("parentUuid", "leafUuid", "logicalParentUuid")]
    for metadata in (record.get("compactMetadata", {}) for record in records):
        listed = metadata.get("preservedMessages", {})
        named += [*metadata.get("preservedSegment", {}).values(), *listed.get("uuids", []), *listed.get("allUuids", [])]
    return set(named) - {record.get("uuid") for record in records} - {None}
