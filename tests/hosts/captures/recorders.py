"""Has a real recorder or tracer watch the OpenAI SDK talk to the test provider.

    python -m tests.hosts.captures.recorders RECORDER healthy|broken FILE

The broken application loses the result of its second call, and goes on asking. Each tracer patches the SDK for the
rest of the process, so this runs in a process of its own.
"""

import base64
import gzip
import json
import os
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.helpers import judge

REJECTION = (
    "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'. "
    "The following tool_call_ids did not have response messages: call_2"
)
CITIES = ("Zürich", "Oslo")
RUNS = {}
"""What LangSmith's client has sent, by id."""


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "/runs" in self.path:
            RUNS.setdefault(request["id"], {}).update({k: v for k, v in request.items() if v is not None})
            self.send(200, {})
        elif judge.objections(request):
            self.send(400, {"error": {"message": REJECTION, "type": "invalid_request_error"}})
        else:
            self.send(200, completion(request["messages"]))

    do_PATCH = do_POST

    def send(self, status, body):
        data = gzip.compress(json.dumps(body).encode(), mtime=0)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def completion(messages):
    message = {"role": "assistant", "content": "It is mild."}
    for number, city in enumerate(CITIES, 1):
        if messages[-1]["content"] == f"How warm is {city}?":
            function = {"name": "weather", "arguments": json.dumps({"city": city})}
            message = {
                "role": "assistant",
                "tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}],
            }
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "gpt-4o", "choices": [choice]}


def converse(ask, broken, further):
    import openai

    messages = [{"role": "system", "content": "Be brief."}]
    for prompt in [*(f"How warm is {city}?" for city in CITIES), *(f"Question {n}" for n in range(further))]:
        messages.append({"role": "user", "content": prompt})
        with suppress(openai.BadRequestError):
            messages.append(reply := ask(list(messages)))
            for call in reply.get("tool_calls", ()):
                if not (broken and call["id"] == "call_2"):
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": "18 °C"})
                    messages.append(ask(list(messages)))


def sdk(url, wrap=lambda client: client):
    import openai

    client = wrap(openai.OpenAI(base_url=f"{url}/v1", api_key="test", max_retries=0))

    def ask(messages):
        return client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.to_dict()

    return ask


@contextmanager
def vcrpy(url, file):
    import vcr

    is_json = file.suffix == ".json"  # that serializer takes no bytes
    recorder = vcr.VCR(serializer="json" if is_json else "yaml", decode_compressed_response=is_json, record_mode="all")
    with recorder.use_cassette(str(file)):
        yield sdk(url)


@contextmanager
def opentelemetry(url, file):
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ.setdefault("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "span_only")
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    yield sdk(url)
    with file.open("w", encoding="utf-8") as lines:
        for finished in exporter.get_finished_spans():
            batch = MessageToDict(encode_spans([finished]), use_integers_for_enums=True)
            span = batch["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
            span.update(
                {key: base64.b64decode(span[key]).hex() for key in ("traceId", "spanId")}
            )  # as OTLP JSON has it
            print(json.dumps(batch), file=lines)


@contextmanager
def langsmith_runs(url, file):
    import langsmith

    client = langsmith.Client(api_url=url, api_key="test", auto_batch_tracing=False, info={})
    with langsmith.tracing_context(enabled=True, client=client):
        yield client
    file.write_text("".join(f"{json.dumps(run)}\n" for run in reversed(RUNS.values())), encoding="utf-8")


@contextmanager
def langsmith(url, file):
    from langsmith.wrappers import wrap_openai

    with langsmith_runs(url, file):
        yield sdk(url, wrap_openai)


@contextmanager
def langsmith_langchain(url, file):
    from langchain_core.messages import convert_to_openai_messages
    from langchain_core.tracers.langchain import LangChainTracer, wait_for_all_tracers
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="gpt-4o", base_url=f"{url}/v1", api_key="test", max_retries=0)
    with langsmith_runs(url, file) as client:
        config = {"callbacks": [LangChainTracer(client=client)]}
        yield lambda messages: convert_to_openai_messages(
            model.invoke([{"content": "", **m} for m in messages], config)
        )
        wait_for_all_tracers()


RECORDERS = {recorder.__name__: recorder for recorder in (vcrpy, opentelemetry, langsmith, langsmith_langchain)}

if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    name, state, path, *further = sys.argv[1:]
    with RECORDERS[name](f"http://127.0.0.1:{server.server_port}", Path(path)) as ask:
        converse(ask, state == "broken", int(further[0]) if further else 27)
