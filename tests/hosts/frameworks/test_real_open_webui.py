"""Open WebUI's real server, asked as its page asks it. The page itself is not run.

The server keeps its database open and reads the chat for every turn, so repairs are made with `force`.
"""

import json
import os
import socket
import subprocess
import time
import uuid
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

import convdoctor
from tests.helpers import pictures
from tests.helpers.cases import lost_from, query
from tests.hosts.frameworks.installed import assert_cured_and_undone, errors_in, installed, version_in
from tests.hosts.frameworks.recording import NEXT_PROMPT, PROMPT, Recording
from tests.provider import Provider, Reply, call, strictly

SETTINGS = {
    "OFFLINE_MODE": "true", "ANONYMIZED_TELEMETRY": "false", "ENABLE_OLLAMA_API": "false", "WEBUI_AUTH": "false",
    "WEBUI_SECRET_KEY": "not-a-secret", "OPENAI_API_KEY": "not-a-key", "RAG_EMBEDDING_ENGINE": "openai",
    "FROM_INIT_PY": "true", "PATH": os.defpath,
}  # fmt: skip


class Server:
    def __init__(self, port, store, provider):
        self.url, self.store, self.provider, self.token = f"http://127.0.0.1:{port}", store, provider, ""

    def call(self, path, body=None):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        request = Request(self.url + path, body and json.dumps(body).encode(), headers)
        with build_opener(ProxyHandler({})).open(request, timeout=120) as response:
            return json.load(response)

    def sign_in(self, process):
        while not self.token:
            assert process.poll() is None, "the server has stopped"
            try:
                self.token = self.call("/api/v1/auths/signin", {"email": "", "password": ""})["token"]
            except URLError as error:
                if not isinstance(error.reason, ConnectionRefusedError):
                    raise
                time.sleep(0.5)

    def new_chat(self):
        chat = {"title": "Kilns", "models": ["gpt-4.1"], "history": {"messages": {}, "currentId": None}, "messages": []}
        return self.call("/api/v1/chats/new", {"chat": chat})["id"]

    def history(self, chat):
        return self.call(f"/api/v1/chats/{chat}")["chat"]["history"]

    def ask(self, chat, prompt, **more):
        parent, question, reply = self.history(chat)["currentId"], str(uuid.uuid4()), str(uuid.uuid4())
        asked = {"id": question, "parentId": parent, "childrenIds": [reply], "role": "user", "content": prompt}
        asked |= more
        turn = {"chat_id": chat, "id": reply, "parent_id": parent, "user_message": asked, "session_id": "page"}
        self.call("/api/chat/completions", {"model": "gpt-4.1", "stream": True, "messages": [], **turn})
        for _ in range(600):
            node = self.history(chat)["messages"].get(reply, {})
            if node.get("error") or node.get("done"):
                return node.get("error") or "ok"
            time.sleep(0.1)
        raise AssertionError("the turn never ended")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    python, folder = (
        installed("OPEN_WEBUI_DIR") / "bin" / "python",
        tmp_path_factory.mktemp("open-webui"),
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [python, "-m", "uvicorn", "open_webui.main:app", "--host", "127.0.0.1", "--port", str(port)]
    with Provider(strictly) as provider:
        addresses = dict.fromkeys(("OPENAI_API_BASE_URL", "RAG_OPENAI_API_BASE_URL"), f"{provider.url}/v1")
        environment = {**SETTINGS, **addresses, "HOME": str(folder), "DATA_DIR": str(folder)}
        with subprocess.Popen(command, cwd=folder, env=environment) as process:
            try:
                (server := Server(port, folder / "webui.db", provider)).sign_in(process)
                yield server
            finally:
                process.terminate()


def copy_of_chat(server, chat, folder):
    """Copy the server's database, less the other tests' chats."""
    query(server.store, "VACUUM INTO ?", str(copy := folder / "webui.db"))
    query(copy, "DELETE FROM chat WHERE id != ?", chat)
    query(copy, "DELETE FROM chat_message WHERE chat_id != ?", chat)
    return copy


@pytest.mark.parametrize("what", ["chat", "reasoning", "attachment", "healed-lost-result"])
def test_the_server_sends_what_is_exported(what, server, tmp_path, monkeypatch):
    """With RECORD_FIXTURES=1, this rewrites the recordings."""
    chat, provider = server.new_chat(), server.provider
    origin = f"host-written (open-webui {version_in('OPEN_WEBUI_DIR', 'open-webui')})"
    monkeypatch.setattr(provider, "reasons", what == "reasoning")
    provider.script = [[call("call_1", "get_current_timestamp"), call("call_2", "get_current_timestamp")]]
    picture = {"type": "image", "url": f"data:image/png;base64,{pictures.encoded(pictures.blank())}"}
    assert server.ask(chat, PROMPT, files=[picture] if what == "attachment" else []) == "ok"
    if what == "healed-lost-result":
        remove_last_result(server, chat)
        origin += ", then edited"
    store = copy_of_chat(server, chat, tmp_path)
    recording = Recording(f"open-webui/recorded-{what}", store, ("chat", "chat_message"), origin=origin)
    assert server.ask(chat, NEXT_PROMPT) == "ok"
    recording.check(provider.turns[-1].body)


def remove_last_result(server, chat):
    history = server.history(chat)
    reply = history["currentId"]
    output = history["messages"][reply]["output"]
    last = max(index for index, item in enumerate(output) if item["type"] == "function_call_output")
    in_tree = f'$.history.messages."{reply}".output[{last}]'
    query(server.store, "UPDATE chat SET chat = json_remove(chat, ?) WHERE id = ?", in_tree, chat)
    in_row = "UPDATE chat_message SET output = json_remove(output, ?) WHERE chat_id = ? AND role = 'assistant'"
    query(server.store, in_row, f"$[{last}]", chat)


def test_arguments_that_were_cut_off(server):
    chat = server.new_chat()
    assert server.ask(chat, "Hello.") == "ok"
    server.provider.script.append(Reply(calls=[("call_2", "get_current_timestamp", '{"zone": "Eur')]))
    server.ask(chat, "What time is it?")
    assert server.ask(chat, "Hello?") != "ok"
    (conversation,) = convdoctor.scan(server.store, conversation=chat).conversations
    assert "not acceptable" in conversation.last_error
    assert_cured_and_undone(
        lambda text: server.ask(chat, text), server.store, "invalid-tool-arguments", force=True, conversation=chat
    )


def test_a_node_that_lost_its_links_is_rebuilt(server):
    chat = server.new_chat()
    assert server.ask(chat, "Is the kiln free?") == "ok"
    whole = server.history(chat)
    reply = whole["currentId"]
    paths = [f'$.history.messages."{reply}".{key}' for key in ("id", "role", "parentId", "childrenIds")]
    query(server.store, "UPDATE chat SET chat = json_remove(chat, ?, ?, ?, ?) WHERE id = ?", *paths, chat)
    assert errors_in(server.store, conversation=chat) == set()
    assert convdoctor.repair(server.store, conversation=chat, host_version="0.9.2", force=True).written
    assert server.history(chat) == whole
    assert server.ask(chat, "Book it.") == "ok"
    assert lost_from(server.provider.turns[-1].body, ["Is the kiln free?", "Book it."]) == []
