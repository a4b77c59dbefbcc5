"""The loopback server, which records each request and decides how to answer it."""

import gzip
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import zstandard

from tests.provider.messages import NOT_FOUND, Request, Response, rejection
from tests.provider.replies import ANSWER, BEFORE_CALL, THOUGHT, Reply, respond
from tests.provider.verdicts import REASONING_ERRORS, by_judge, new_secret

_DECOMPRESSORS = {"gzip": gzip.decompress, "zstd": zstandard.decompress}
_MODELS = {"object": "list", "data": [{"id": "gpt-4.1", "object": "model", "owned_by": "openai"}]}


class Provider(ThreadingHTTPServer):
    """A provider that serves from the moment it is made, until `close` or the end of a `with` block.

    `rule` is given each turn's `Request`. It returns one of:

    - None, to accept the request and answer with the next entry of `script`;
    - a message, to reject the request with status 400;
    - a `Reply`, or a `Response` that is sent as it is;
    - a function, which is given the HTTP handler and writes to the socket itself.

    With `reasons`, every reply has signed or encrypted reasoning. With `turns_have_tools`, a request without tools is
    taken to ask for a title or a summary: it is not judged and does not use up the script. With `any_path`, a request
    that is not for a model also goes to `rule`, and is answered as Chat Completions.
    """

    request_queue_size = 256

    def __init__(self, rule=by_judge, *, reasons=False, turns_have_tools=False, any_path=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.rule, self.reasons, self.turns_have_tools = rule, reasons, turns_have_tools
        self.any_path = any_path
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = []
        """The next replies: each a text, a list of calls, a `Reply` or a `Response`. After them comes `ANSWER`."""
        self.seen = []
        """Every request."""
        self.turns = []
        """The requests that were given to `rule`."""
        self.issued = []
        """Every signature and piece of encrypted reasoning in the replies so far."""
        self.refused = {}
        """The error for each text that a request must not hold. None stands for the dialect's error on reasoning."""
        self.closing = threading.Event()
        """Set by `close`, so that a rule which stalls on purpose can wait for it."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def use(self, rule):
        """Change the rule, and forget the requests so far."""
        self.rule, self.seen, self.turns = rule, [], []

    def change_key(self):
        """Refuse all the reasoning that was issued so far, as a provider does for another account."""
        self.refused |= dict.fromkeys(self.issued)

    def answer(self, request):
        self.seen.append(request)
        if not self.any_path and (request.dialect is None or request.method == "GET"):
            return Response(200, json.dumps(_MODELS)) if request.path.endswith("/models") else NOT_FOUND
        if self.turns_have_tools and not request.body.get("tools"):
            return self.respond(request, Reply("A title"))
        verdict = self._refusal(request) or self.rule(request)
        request.error = verdict if isinstance(verdict, str) else None
        self.turns.append(request)
        return self.respond(request, verdict or self._next_reply())

    def respond(self, request, verdict):
        """Turn a rejection's message or a `Reply` into a response in the request's dialect."""
        if isinstance(verdict, str):
            return rejection(verdict, dialect=request.dialect)
        if not isinstance(verdict, Reply):
            return verdict
        if self.reasons:
            verdict = verdict._replace(thought=verdict.thought or THOUGHT, has_opaque_reasoning=True)
        return respond(request, verdict, self._issue_secret)

    def handle_error(self, request, client_address):
        """Report a fault in a rule, but not a client that hung up or was killed."""
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)

    def _refusal(self, request):
        for text, error in self.refused.items():
            if text in request.text:
                return error or REASONING_ERRORS[request.dialect]
        return None

    def _next_reply(self):
        entry = self.script.pop(0) if self.script else ANSWER
        if isinstance(entry, str):
            return Reply(entry)
        return Reply(BEFORE_CALL, entry) if isinstance(entry, list) else entry

    def _issue_secret(self):
        secret = new_secret()
        self.issued.append(secret)
        return secret


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        decompress = _DECOMPRESSORS.get(headers.get("content-encoding"), bytes)
        answer = self.server.answer(Request(self.command, self.path, headers, decompress(self._read_body())))
        if callable(answer):
            answer(self)
        else:
            self._send(answer)

    do_GET = do_PATCH = do_POST

    def _read_body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _send(self, response):
        is_whole = isinstance(response.body, str)
        framing = {"content-length": len(response.body.encode())} if is_whole else {"transfer-encoding": "chunked"}
        self.send_response(response.status)
        for name, value in {"content-type": "application/json", **framing, **response.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if is_whole:
            self.wfile.write(response.body.encode())
            return
        for chunk in response.body:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
