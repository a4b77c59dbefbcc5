"""The tables of the manual's three examples, each with a sound conversation and a wedged one."""

import json

from tests.helpers.cases import ROOT

EXAMPLES = ROOT / "examples" / "layouts"
CALLS = json.dumps({"tool_calls": [{"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}]})
USE = json.dumps([{"type": "tool_use", "id": "toolu_1", "name": "find", "input": {}}])
RESULT = json.dumps([{"type": "tool_result", "tool_use_id": "toolu_1", "content": "shipped"}])

SCRIPTS = {
    "calls-in-metadata": f"""
        CREATE TABLE chat_messages(id @KEY, tenant_id integer NOT NULL, session_id text NOT NULL, seq integer NOT NULL,
            sender text NOT NULL, body text, meta @JSON, deleted_at timestamp, created_at timestamp);
        INSERT INTO chat_messages(tenant_id, session_id, seq, sender, body, meta, deleted_at) VALUES
            (1, 's', 10, 'customer', 'Where is it?', NULL, NULL), (1, 's', 20, 'bot', NULL, '{CALLS}', NULL),
            (1, 's', 30, 'tool', 'shipped', '{{"tool_call_id": "c1"}}', NULL), (1, 's', 40, 'bot', 'Sent.', NULL, NULL),
            (1, 's', 50, 'tool', 'withdrawn', '{{"tool_call_id": "c9"}}', '2026-01-01 00:00:00'),
            (2, 's', 10, 'customer', 'And mine?', NULL, NULL), (2, 's', 20, 'bot', NULL, '{CALLS}', NULL),
            (2, 's', 30, 'customer', 'Anyone?', NULL, NULL);
    """,
    "calls-in-a-side-table": """
        CREATE TABLE chats(id integer PRIMARY KEY, model_id text);
        CREATE TABLE tool_calls(id integer PRIMARY KEY, message_id integer, tool_call_id text, name text,
            arguments text);
        CREATE TABLE messages(id @KEY, chat_id integer REFERENCES chats(id), role text, content text,
            tool_call_id integer REFERENCES tool_calls(id), created_at timestamp);
        INSERT INTO chats VALUES (1, 'gpt-4o'), (2, 'gpt-4o');
        INSERT INTO tool_calls VALUES (1, 2, 'c1', 'find', '{}'), (2, 6, 'call_@LONG', 'find', '{}');
        INSERT INTO messages(chat_id, role, content, tool_call_id) VALUES
            (1, 'user', 'Where is it?', NULL), (1, 'assistant', NULL, NULL), (1, 'tool', 'shipped', 1),
            (1, 'assistant', 'Sent.', NULL),
            (2, 'user', 'And mine?', NULL), (2, 'assistant', NULL, NULL), (2, 'tool', 'lost', 2);
    """.replace("@LONG", "x" * 60),
    "parent-links": f"""
        CREATE TABLE messages(id text PRIMARY KEY, chat_id text, user_id text, parent_id text, role text, content text,
            model text, created_at integer);
        INSERT INTO messages VALUES
            ('a', '1', 'u', NULL, 'user', 'Where is it?', NULL, 1),
            ('old', '1', 'u', 'a', 'assistant', '{USE}', NULL, 2),
            ('b', '1', 'u', 'a', 'assistant', '{USE}', 'claude-sonnet-4-5', 3),
            ('c', '1', 'u', 'b', 'user', '{RESULT}', NULL, 4),
            ('d', '2', 'u', NULL, 'user', 'And mine?', NULL, 1),
            ('e', '2', 'u', 'd', 'assistant', '{USE}', 'claude-sonnet-4-5', 2),
            ('f', '2', 'u', 'e', 'user', 'Anyone?', NULL, 3);
    """,
}
WEDGED = {"calls-in-metadata": "2/s", "calls-in-a-side-table": "2", "parent-links": "2"}


def script_for(name, postgres=False):
    key, json_type = ("serial PRIMARY KEY", "jsonb") if postgres else ("integer PRIMARY KEY", "text")
    return SCRIPTS[name].replace("@KEY", key).replace("@JSON", json_type)
