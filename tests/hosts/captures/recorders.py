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
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.provider import Provider, Reply, Response, by_judge, call

REJECTION = (
    "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'. "
    "The following tool_call_ids did not have response messages: call_2"
)
CITIES = ("Zürich", "Oslo")


class CompressingProvider(Provider):
    """Compress each response, as OpenAI does, and accept the runs that LangSmith's client uploads."""

    def answer(self, request):
        if "/runs" in request.path:
            self.seen.append(request)
            return Response(200, "{}")
        response = super().answer(request)
        return Response(response.status, [gzip.compress(response.body.encode(), mtime=0)], {"content-encoding": "gzip"})


def forecast(request):
    """Call the weather tool for a question about a city, and reject a faulty history in OpenAI's words."""
    if by_judge(request):
        return REJECTION
    for number, city in enumerate(CITIES, 1):
        if request.history[-1]["content"] == f"How warm is {city}?":
            return Reply(calls=[call(f"call_{number}", "weather", city=city)])
    return Reply("It is mild.")


def converse(ask, broken, further):
    import openai

    messages = [{"role": "system", "content": "Be brief."}]
    for prompt in [*(f"How warm is {city}?" for city in CITIES), *(f"Question {n}" for n in range(further))]:
        messages.append({"role": "user", "content": prompt})
        with suppress(openai.BadRequestError):
            messages.append(reply := ask(list(messages)))
            for made in reply.get("tool_calls", ()):
                if not (broken and made["id"] == "call_2"):
                    messages.append({"role": "tool", "tool_call_id": made["id"], "content": "18 °C"})
                    messages.append(ask(list(messages)))


def sdk(provider, wrap=lambda client: client):
    import openai

    client = wrap(openai.OpenAI(base_url=f"{provider.url}/v1", api_key="test", max_retries=0))

    def ask(messages):
        return client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.to_dict()

    return ask


@contextmanager
def vcrpy(provider, file):
    import vcr

    is_json = file.suffix == ".json"  # that serializer takes no bytes
    recorder = vcr.VCR(serializer="json" if is_json else "yaml", decode_compressed_response=is_json, record_mode="all")
    with recorder.use_cassette(str(file)):
        yield sdk(provider)


@contextmanager
def opentelemetry(provider, file):
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ.setdefault("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "span_only")
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, tracers = InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    OpenAIInstrumentor().instrument(tracer_provider=tracers)
    yield sdk(provider)
    with file.open("w", encoding="utf-8") as lines:
        for finished in exporter.get_finished_spans():
            batch = MessageToDict(encode_spans([finished]), use_integers_for_enums=True)
            span = batch["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
            span.update(
                {key: base64.b64decode(span[key]).hex() for key in ("traceId", "spanId")}
            )  # as OTLP JSON has it
            print(json.dumps(batch), file=lines)


@contextmanager
def langsmith_runs(provider, file):
    import langsmith

    client = langsmith.Client(api_url=provider.url, api_key="test", auto_batch_tracing=False, info={})
    with langsmith.tracing_context(enabled=True, client=client):
        yield client
    runs = {}
    for update in (request.body for request in provider.seen if "/runs" in request.path):
        runs.setdefault(update["id"], {}).update({key: value for key, value in update.items() if value is not None})
    file.write_text("".join(f"{json.dumps(run)}\n" for run in reversed(runs.values())), encoding="utf-8")


@contextmanager
def langsmith(provider, file):
    from langsmith.wrappers import wrap_openai

    with langsmith_runs(provider, file):
        yield sdk(provider, wrap_openai)


@contextmanager
def langsmith_langchain(provider, file):
    from langchain_core.messages import convert_to_openai_messages
    from langchain_core.tracers.langchain import LangChainTracer, wait_for_all_tracers
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="gpt-4o", base_url=f"{provider.url}/v1", api_key="test", max_retries=0)
    with langsmith_runs(provider, file) as client:
        config = {"callbacks": [LangChainTracer(client=client)]}
        yield lambda messages: convert_to_openai_messages(
            model.invoke([{"content": "", **m} for m in messages], config)
        )
        wait_for_all_tracers()


RECORDERS = {recorder.__name__: recorder for recorder in (vcrpy, opentelemetry, langsmith, langsmith_langchain)}

if __name__ == "__main__":
    name, state, path, *further = sys.argv[1:]
    with CompressingProvider(forecast) as provider, RECORDERS[name](provider, Path(path)) as ask:
        converse(ask, state == "broken", int(further[0]) if further else 27)
