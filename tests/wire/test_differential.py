"""Sound traffic, sent directly and through the proxy with the real SDKs. The client must see the same."""

import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.provider import Provider
from tests.wire.scripted import BEHAVIOURS, STATUSES, by_script, script_number

SCRIPTS = range(len(BEHAVIOURS) * len(STATUSES))
AWS = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "invented", "AWS_REGION": "eu-west-1"}


def sdk_caller(name, url):
    sdk = pytest.importorskip(name, reason=f"{name} is not installed (the extra `judges`)")
    if name == "openai":
        api = sdk.OpenAI(base_url=f"{url}/v1", api_key="test", max_retries=0).chat.completions
    else:
        api = sdk.Anthropic(base_url=url, api_key="test", max_retries=0).messages

    def call(prompt, stream, headers):
        messages = [{"role": "user", "content": prompt}]
        raw = api.with_raw_response.create(
            model="m", max_tokens=9, messages=messages, stream=stream, extra_headers=headers
        )
        yield raw.headers["x-request-id"], "convdoctor-healed" in raw.headers
        for piece in raw.parse() if stream else [raw.parse()]:
            yield piece.to_dict()

    return call


def aws_caller(_, url):
    session = pytest.importorskip("botocore.session", reason="botocore is not installed (the extra `aws`)")
    from botocore.config import Config

    client = session.get_session().create_client(
        "bedrock-runtime", "eu-west-1", endpoint_url=url, config=Config(retries={"total_max_attempts": 1}),
        aws_access_key_id="AKIDEXAMPLE", aws_secret_access_key="invented",
    )  # fmt: skip
    client.meta.events.register("before-send", lambda request, **_: request.headers.update({"Connection": "close"}))

    def call(prompt, stream, headers):
        operation = client.converse_stream if stream else client.converse
        reply = operation(modelId="m", messages=[{"role": "user", "content": [{"text": prompt}]}])
        yield reply["ResponseMetadata"]["HTTPHeaders"]["x-request-id"]
        yield from reply["stream"] if stream else [reply["output"]]

    return call


def what_the_client_sees(call, number):
    draw = random.Random(-number)
    # Java's HttpClient offers this upgrade with every request. A connection of its own keeps a test
    # from failing where a server has just closed the one that the client would have reused.
    headers = {"connection": "close"} if draw.random() < 0.7 else {"connection": "Upgrade, close", "upgrade": "h2c"}
    seen = []
    try:
        seen.extend(call(f"script {number}", draw.random() < 0.6, headers))
    except Exception as error:
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore
            details = response["Error"], response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            details = getattr(error, "body", None), response is not None and response.headers.get("retry-after")
        seen.append((type(error).__name__, getattr(error, "status_code", None), details))
    return seen


@pytest.mark.parametrize(
    ("name", "caller"), [("openai", sdk_caller), ("anthropic", sdk_caller), ("botocore", aws_caller)]
)
def test_the_client_sees_the_same_with_and_without_the_proxy(name, caller, proxy):
    with Provider(by_script, any_path=True) as provider, ThreadPoolExecutor(16) as pool:
        direct, proxied = (caller(name, url) for url in (provider.url, proxy(provider.url, **AWS)))
        outcomes = [
            [pool.submit(what_the_client_sees, call, number) for number in SCRIPTS] for call in (direct, proxied)
        ]
        expected, seen = ([outcome.result() for outcome in each] for each in outcomes)
    assert dict(enumerate(seen)) == dict(enumerate(expected))
    assert len({repr(each[-1])[:20] for each in expected}) >= 5, "the scripts must end in different ways"
    bodies, numbers = {request.raw for request in provider.seen}, set(map(script_number, provider.seen))
    assert len(bodies) == len(numbers), "a request was changed"


def test_a_server_that_closes_each_connection_loses_no_request(proxy):
    number = BEHAVIOURS.index("closes")
    body = {"model": "m", "messages": [{"role": "user", "content": f"script {number}"}], "stream": True}
    with Provider(by_script, any_path=True) as provider, httpx.Client(base_url=proxy(provider.url)) as client:
        paths = ["/v1/chat/completions", "/v1/embeddings"] * 40
        assert {client.post(path, json=body).status_code for path in paths} == {200}
