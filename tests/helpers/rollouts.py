"""Making and reading Codex rollouts, with nothing from convdoctor."""

import json

from tests.helpers.cases import FIXTURES, make_database, read_case

THREAD = "01a2acb4-b9a1-7252-8bb7-268683c5f842"
FORK = "01a2acb4-e5a0-7590-ba1d-6b752996dcba"
SECOND_FORK = "01a2acb4-e5a0-7590-ba1d-000000000002"
TIME = "2026-12-25T10:17:40.461Z"

INDEX = """
CREATE TABLE thread_turns (thread_id TEXT, turn_id TEXT, rollout_byte_offset INTEGER, PRIMARY KEY (thread_id, turn_id));
CREATE TABLE thread_items (thread_id TEXT, item_id TEXT, PRIMARY KEY (thread_id, item_id));
CREATE TABLE thread_realtime_items (thread_id TEXT, item_id TEXT, PRIMARY KEY (thread_id, item_id));
CREATE TABLE thread_history_projection_state (thread_id TEXT PRIMARY KEY, next_rollout_byte_offset INTEGER);
CREATE TRIGGER cleanup AFTER DELETE ON thread_history_projection_state
BEGIN DELETE FROM thread_realtime_items WHERE thread_id = OLD.thread_id; END;
"""


def records_of(case):
    path = FIXTURES / "codex" / case / read_case(f"codex/{case}")["store"]
    return parsed(path.read_bytes())


def parsed(data):
    return [json.loads(line) for line in data.splitlines() if line.strip()]


def line(record):
    return record if isinstance(record, bytes) else json.dumps(record, separators=(",", ":")).encode() + b"\n"


def record(payload, kind="response_item"):
    return {"timestamp": TIME, "ordinal": 0, "type": kind, "payload": payload}


def said(text, role="user"):
    block = {"type": "input_text" if role == "user" else "output_text", "text": text}
    return record({"type": "message", "role": role, "content": [block]})


def numbered(records, start=0):
    for ordinal, item in enumerate(records, start):
        if isinstance(item, dict) and "ordinal" in item:
            item["ordinal"] = ordinal
    return records


def first(records, kind):
    return next(item for item in records if item["payload"].get("type") == kind)


def save(home, records, thread=THREAD, folder="sessions/2026/12/25"):
    path = home / folder / f"rollout-2026-12-25T10-17-34-{thread}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(map(line, records)))
    return path


def fork_of(home, parent, thread=FORK, lines=None, folder="sessions/2026/12/26"):
    """A fork that inherits the parent's first `lines`, or all of them."""
    inherited = parent.read_bytes().splitlines(keepends=True)[:lines]
    header, end = json.loads(inherited[0]), json.loads(inherited[-1])["ordinal"] + 1
    base = {"thread_id": header["payload"]["id"], "end_ordinal_exclusive": end}
    base["end_byte_offset"] = sum(map(len, inherited))
    header["payload"] |= {"id": thread, "session_id": thread, "history_base": base}
    own = [header, said(f"asked in {thread}"), said(f"answered in {thread}", "assistant")]
    return save(home, numbered(own, end), thread, folder)


def inherited_by(fork, parent):
    """The parent's records up to the fork's cut, which must be the end of the record that the fork names."""
    base = json.loads(fork.read_bytes().splitlines()[0])["payload"]["history_base"]
    data, cut = parent.read_bytes(), base["end_byte_offset"]
    assert data[cut - 1 : cut] == b"\n"
    before, after = parsed(data[:cut]), parsed(data[cut:])
    assert before[-1]["ordinal"] == base["end_ordinal_exclusive"] - 1
    assert all(item["ordinal"] >= base["end_ordinal_exclusive"] for item in after)
    return before


def make_index(folder, *threads):
    rows = "".join(
        f"INSERT INTO thread_turns VALUES ('{thread}', 't', 7); INSERT INTO thread_items VALUES ('{thread}', 'i');"
        f"INSERT INTO thread_realtime_items VALUES ('{thread}', 'r');"
        f"INSERT INTO thread_history_projection_state VALUES ('{thread}', 9);"
        for thread in threads
    )
    return make_database(folder / "thread_history_1.sqlite", INDEX + rows)
