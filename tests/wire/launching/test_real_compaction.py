"""The real Claude Code reaches a provider's context limit, and compacts under `run` exactly as it does alone."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.wire.launching.real import real_program, start

FILES, LINES = 7, 600
LIMIT = 130_000
"""The most characters of history that the provider takes, which is about three files."""
QUIET = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"


def lines_of(number):
    return [f"ledger {number} line {line:04} counts the crates on the quay" for line in range(LINES)]


def events(block, delta, stop_reason, number):
    usage = {"input_tokens": 100, "output_tokens": 10}  # so low that only the provider's error makes it compact
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
        {"type": "message_stop"},
    ]


class LimitedProvider(ThreadingHTTPServer):
    """Asks for each file in turn, and rejects a history that is past the limit."""

    def __init__(self, project):
        super().__init__(("127.0.0.1", 0), Handler)
        self.project, self.url = project, f"http://127.0.0.1:{self.server_port}"
        self.asked_for, self.seen_whole = 0, set()
        self.requests = []
        """For each: whether it asks for a summary, the files that it holds whole, and its status."""

    def answer(self, request):
        history = json.dumps(request["messages"])
        wants_summary = "<summary>" in json.dumps(request["messages"][-1])
        whole = [number for number in range(FILES) if all(line in history for line in lines_of(number))]
        status = 400 if len(history) > LIMIT else 200
        self.requests.append(("summary" if wants_summary else "turn", whole, status))
        if status == 400:
            message = f"prompt is too long: {len(history) * 200_000 // LIMIT} tokens > 200000 maximum"
            return status, {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
        self.seen_whole.update(whole)
        if wants_summary or self.asked_for == FILES:
            text = "<summary>Some ledgers were read.</summary>" if wants_summary else "ALL READ"
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
            return status, events(block, delta, "end_turn", len(self.requests))
        arguments = json.dumps({"file_path": str(self.project / f"ledger{self.asked_for}.txt")})
        block = {"type": "tool_use", "id": f"toolu_{self.asked_for}", "name": "Read", "input": {}}
        self.asked_for += 1
        delta = {"type": "input_json_delta", "partial_json": arguments}
        return status, events(block, delta, "tool_use", len(self.requests))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_message = self.path.partition("?")[0] == "/v1/messages"
        status, answer = self.server.answer(request) if is_message else (200, {"input_tokens": 100})
        is_stream = isinstance(answer, list)
        text = (
            "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in answer)
            if is_stream
            else json.dumps(answer)
        )
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def read_ledgers(claude, home, run_options):
    """Return the provider, once Claude Code has read every file."""
    (project := home / "project").mkdir(parents=True)
    for number in range(FILES):
        (project / f"ledger{number}.txt").write_text("\n".join(lines_of(number)))
    with LimitedProvider(project) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        variables = {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "invented", **dict.fromkeys(QUIET, "1")}
        words = [claude, "-p", "Read the ledgers.", "--model", "claude-sonnet-4-5", "--allowedTools", "Read"]
        try:
            done = start(words, home, provider.url, {**variables, "CLAUDE_CODE_TMPDIR": str(home)}, run_options)
        finally:
            provider.shutdown()
    assert "ALL READ" in done.stdout, (done.stdout, done.stderr, provider.requests)
    return provider


def test_claude_code_compacts_under_run_as_it_does_alone(tmp_path):
    claude = real_program("claude-code-2.1.358", "claude")
    alone = read_ledgers(claude, tmp_path / "alone", None)
    outcomes = {(kind, status) for kind, _, status in alone.requests}
    assert {("turn", 400), ("summary", 200)} <= outcomes and alone.seen_whole == set(range(FILES))
    under_run = read_ledgers(claude, tmp_path / "under", [])
    assert under_run.requests == alone.requests
    assert under_run.seen_whole == set(range(FILES))
