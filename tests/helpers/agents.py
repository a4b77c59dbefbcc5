"""Real coding agents in a temporary home, against a strict provider on loopback. It imports nothing of ours."""

import json
import os
import re
import select
import shutil
import socket
import subprocess
import threading
import time
from base64 import b64decode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from tests.helpers import judge

MODELS = {"openai": "gpt-4.1", "anthropic": "claude-sonnet-4-5"}
SIGNATURE = "c2lnbmVkIGhlcmU="


def objections(request, api):
    """The judge's, and those on ids, names, signatures and PNG images, in the providers' words."""
    found = judge.objections(request)
    for message in request["messages"]:
        for call in message.get("tool_calls") or []:
            if len(call["id"]) > 40:
                found.append("Invalid 'messages[2].tool_calls[0].id': string too long.")
            if not re.fullmatch(r"[\w-]{1,64}", call["function"]["name"]):
                found.append("Invalid 'messages[2].tool_calls[0].function.name': string does not match pattern.")
        for block in message["content"] if api == "anthropic" and isinstance(message["content"], list) else []:
            if block["type"] == "tool_use" and not re.fullmatch(r"[\w-]+", block["id"]):
                found.append("tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
            if block["type"] == "thinking" and not block.get("signature"):
                found.append("thinking.signature: Field required")
            elif block["type"] == "thinking" and block["signature"] != SIGNATURE:
                found.append("Invalid `signature` in `thinking` block")
    for data in re.findall(r'"media_type": "image/png", "data": "([^"]*)"', json.dumps(request)):
        if not (picture := b64decode(data)).startswith(b"\x89PNG"):
            found.append("Could not process image")
        elif max(int.from_bytes(picture[16:20]), int.from_bytes(picture[20:24])) > 8000:
            found.append("At least one of the image dimensions exceed max allowed size: 8000 pixels")
    return found


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat_stream(calls, thought):
    listed = [
        {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": _text(arguments)}}
        for index, (id, name, arguments) in enumerate(calls)
    ]
    deltas = [{"reasoning_content": thought}] if thought else []
    deltas += [{"tool_calls": [call]} for call in listed] or [{"content": "All done."}]
    choices = [{"delta": {"role": "assistant", **delta}, "finish_reason": None} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": "tool_calls" if calls else "stop"})
    head = {"id": f"reply{time.time_ns()}", "object": "chat.completion.chunk", "created": 1, "model": MODELS["openai"]}
    chunks = [json.dumps({**head, "choices": [{"index": 0, **choice}]}) for choice in choices]
    return "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"])


def _anthropic_stream(calls, thought):
    usage = {"input_tokens": 9, "output_tokens": 3}
    start = {"id": f"msg_{time.time_ns()}", "type": "message", "role": "assistant", "model": MODELS["anthropic"]}
    events = [{"type": "message_start", "message": {**start, "content": [], "usage": usage}}]
    blocks = [
        ({"type": "tool_use", "id": id, "name": name, "input": {}}, "input_json_delta", "partial_json", _text(value))
        for id, name, value in calls
    ] or [({"type": "text", "text": ""}, "text_delta", "text", "All done.")]
    if thought:
        blocks.insert(0, ({"type": "thinking", "thinking": ""}, "thinking_delta", "thinking", thought))
    for index, (block, kind, key, text) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_delta", "index": index, "delta": {"type": kind, key: text}})
        if key == "thinking":
            signed = {"type": "signature_delta", "signature": SIGNATURE}
            events.append({"type": "content_block_delta", "index": index, "delta": signed})
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


class _Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        agent, request = self.server.agent, json.loads(self.rfile.read(int(self.headers["content-length"])))
        api = "anthropic" if "/messages" in self.path else "openai"
        found, calls = objections(request, api) if agent.is_strict else [], []
        if request.get("tools"):  # titles and summaries are asked for without
            agent.request, agent.refusals, calls, agent.calls = request, found, agent.calls, []
        error = {"type": "error", "error": {"type": "invalid_request_error", "message": "; ".join(found)}}
        stream = _anthropic_stream if api == "anthropic" else _chat_stream
        body = (json.dumps(error) if found else stream(calls, agent.thought)).encode()
        self.send_response(400 if found else 200)
        self.send_header("content-type", "application/json" if found else "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Agent:
    """`say` takes one turn, in a new process. It returns whether the provider was asked and accepted the history."""

    is_strict = True

    def __init__(self, folder):
        self.program = Path(os.environ.get("HOSTS_DIR", "/none"), self.name, "node_modules/.bin", self.command)
        if not self.program.exists():
            pytest.skip(f"HOSTS_DIR has no {self.name}")
        self.home, self.project = folder / "home", folder / "project"
        for path in (self.home, self.project):
            path.mkdir(parents=True, exist_ok=True)
        (self.project / "tides.txt").write_text("high 06:40\nlow 12:55\n")
        self.calls, self.thought, self.request, self.refusals, self.output = [], "", None, [], ""

    @property
    def store(self):
        return next(self.home.glob(self.pattern), None)

    def say(self, text, api="openai", calls=(), thought="", words=()):
        self.calls, self.thought, self.request = list(calls), thought, None
        with self._provider() as url:
            self._turn(text, api, url, words)
        return self.request is not None and not self.refusals

    @contextmanager
    def _provider(self):
        with ThreadingHTTPServer(("127.0.0.1", 0), _Provider) as server:
            server.agent = self
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()

    def sent(self, text):
        return text in json.dumps(self.request["messages"], ensure_ascii=False)

    def _environment(self, variables):
        return {"HOME": str(self.home), "PATH": os.environ["PATH"], "TERM": "xterm", "DO_NOT_TRACK": "1", **variables}

    def _start(self, words, variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE):
        env = self._environment(variables)
        streams = {"stdin": stdin, "stdout": stdout, "stderr": subprocess.STDOUT}
        return subprocess.Popen([self.program, *words], cwd=self.project, env=env, start_new_session=True, **streams)

    def _run(self, words, variables):
        with self._start(words, variables) as process:
            try:
                self.output = process.communicate(timeout=180)[0].decode()
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, 9)
                raise


class Copilot(Agent):
    name, command, pattern = "copilot-cli", "copilot", ".copilot/session-state/*/events.jsonl"

    def read(self, id, file="tides.txt"):
        return id, "view", {"path": str(self.project / file)}

    def _turn(self, text, api, url, words):
        variables = {
            "XDG_CACHE_HOME": str(self.home.parents[1] / "cache"),  # it unpacks itself there, which takes long
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_MODEL": MODELS[api],
            "COPILOT_PROVIDER_TYPE": api,
            "COPILOT_PROVIDER_BASE_URL": url if api == "anthropic" else f"{url}/v1",
            "COPILOT_PROVIDER_API_KEY": "none",
        }
        resume = [f"--resume={self.store.parent.name}"] if self.store else []
        self._run(["--allow-all-tools", "--disable-client-telemetry", "-s", "-p", text, *resume, *words], variables)


class Qwen(Agent):
    name, command, pattern = "qwen-code", "qwen", ".qwen/projects/*/chats/*.jsonl"

    def read(self, id, file="tides.txt"):
        return id, "read_file", {"file_path": str(self.project / file)}

    def _set_up(self, api, url):
        """Write the settings, and return the arguments and variables of every start."""
        memory = {"enableManagedAutoMemory": False, "enableManagedAutoDream": False}
        (self.home / ".qwen").mkdir(exist_ok=True)
        settings = {"general": {"enableAutoUpdate": False}, "memory": memory}
        (self.home / ".qwen/settings.json").write_text(json.dumps(settings))
        variables = {"API_KEY": "none", "MODEL": MODELS[api], "BASE_URL": url if api == "anthropic" else f"{url}/v1"}
        variables = {f"{api.upper()}_{key}": value for key, value in variables.items()}
        resume = ["--resume", self.store.stem] if self.store else []
        return ["--auth-type", api, "--yolo", *resume], {**variables, "QWEN_USAGE_STATISTICS_ENABLED": "false"}

    def _turn(self, text, api, url, words):
        usual, variables = self._set_up(api, url)
        self._run([*usual, "-p", text, *words], variables)

    @contextmanager
    def left_running(self):
        """Run the terminal interface in tmux, yield a function that takes one turn there, and quit."""
        with self._provider() as url:
            words, variables = self._set_up("openai", url)

            def tmux(*words):
                command, env = ["tmux", "-S", self.home / "tmux", *words], self._environment(variables)
                return subprocess.run(command, cwd=self.project, env=env, capture_output=True, text=True).stdout

            def wait_for(condition):
                deadline = time.monotonic() + 120
                while not condition():
                    assert time.monotonic() < deadline, tmux("capture-pane", "-p")
                    time.sleep(0.2)

            def enter(text):
                wait_for(lambda: "YOLO mode" in tmux("capture-pane", "-p"))
                time.sleep(1)
                tmux("send-keys", "-l", text)
                time.sleep(1)
                tmux("send-keys", "Enter")

            def say(text, calls=()):
                self.calls = list(calls)
                enter(text)
                wait_for(lambda: self.store and re.search(f'(?s){text}.*"text":"All done', self.store.read_text()))
                time.sleep(2)

            tmux("new-session", "-d", "-x", "150", "-y", "40", self.program, *words)
            try:
                yield say
                enter("/quit")
                wait_for(lambda: not tmux("list-sessions"))
            finally:
                tmux("kill-server")


class Cline(Agent):
    name, command, pattern = "cline", "cline", ".cline/data/sessions/*/*.messages.json"

    def read(self, id, file="tides.txt"):
        return id, "read_files", {"files": [{"path": str(self.project / file)}]}

    def _turn(self, text, api, url, words):
        provider = "openai-compatible" if api == "openai" else api
        catalog = {"loadLatestOnInit": False, "loadPrivateOnAuth": False}
        settings = {"provider": provider, "apiKey": "none", "baseUrl": f"{url}/v1", "modelCatalog": catalog}
        entry = {"updatedAt": "2026-01-01T00:00:00.000Z", "tokenSource": "manual", "settings": settings}
        file = self.home / ".cline/data/settings/providers.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"version": 1, "providers": {provider: entry}}))
        variables = {
            "CLINE_NO_AUTO_UPDATE": "1",
            "CLINE_TELEMETRY_DISABLED": "1",
            "CLINE_SESSION_BACKEND_MODE": "local",
        }
        words = ["--act", "-P", provider, "-m", MODELS[api], *words]
        with socket.create_server(("127.0.0.1", 0)) as free:  # its usual port may be that of the user's own hub
            variables["CLINE_HUB_PORT"] = str(free.getsockname()[1])
        try:
            if self.store:
                self._type(text, [*words, "--id", self.store.parent.name], variables)
            else:
                self._run([*words, text], variables)
        finally:
            self._stop_hub()

    def _stop_hub(self):
        """The turn started one for this project, which outlives it and may not have recorded its pid yet."""
        for process in psutil.process_iter(["cmdline"]):
            if {"--cline-hub-daemon", str(self.project)} <= set(process.info["cmdline"] or ()):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        shutil.rmtree(self.home / ".cline/data/locks", ignore_errors=True)

    def _type(self, text, words, variables):
        """A session resumes only in the terminal interface. The turn is over when its last message is stored."""
        import pty
        import termios

        def shown(seconds, done=lambda: False):
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline and not done():
                if select.select([ours], [], [], 0.1)[0]:
                    self.output += os.read(ours, 65536).decode(errors="replace")

        def is_stored():
            with suppress(ValueError, OSError):
                *_, last = json.loads(self.store.read_bytes())["messages"]
                return last["role"] == "assistant" and last["ts"] > started and last["content"][-1]["type"] == "text"

        (ours, theirs), self.output, started = pty.openpty(), "", time.time() * 1000
        termios.tcsetwinsize(theirs, (40, 120))
        with self._start(words, variables, theirs, theirs) as process:
            try:
                shown(90, lambda: "Plan" in self.output)
                shown(3)
                os.write(ours, text.encode())
                shown(1)
                os.write(ours, b"\r")
                shown(25, is_stored)
                shown(0.5)
            finally:
                os.killpg(process.pid, 9)
                os.close(ours)
                os.close(theirs)
