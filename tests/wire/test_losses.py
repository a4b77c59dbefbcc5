"""What the healer and `heal` may lose, and what they leave to the client."""

import copy
import json

import httpx
import pytest
from hypothesis import strategies as st

import convdoctor
from convdoctor.wire import memory
from tests.helpers import histories, judge
from tests.helpers.cases import lost_from, strings_in
from tests.provider import rejection, vaguely
from tests.rules.test_damage import TARGETS, seeded
from tests.wire.histories import PATHS, history_of, wedged

OVERFLOW = "This model's maximum context length is 8000 tokens. However, your messages resulted in 20000 tokens."
POLICY = "The response was filtered due to the prompt triggering Azure OpenAI's content management policy."
BAD_IMAGE = "You uploaded an unsupported image. Please make sure your image is valid."
TOO_LONG = "Invalid 'messages[0].content': string too long. Expected a string with maximum length 5000."
BROKEN = {"type": "image_url", "image_url": {"url": "data:image/png;base64,PGh0bWw+Z29uZTwvaHRtbD4="}}


def user(*content):
    blocks = [{"type": "text", "text": item} if isinstance(item, str) else item for item in content]
    return {"role": "user", "content": blocks}


def reply(text="Seen."):
    return {"role": "assistant", "content": text}


def exchange(id, output):
    call = {"id": id, "type": "function", "function": {"name": "read", "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": id, "content": output}]


def chat(*messages):
    return {"model": "gpt-4.1", "messages": list(messages)}


def no_images(seen):
    return rejection(BAD_IMAGE) if b"image_url" in seen.raw else None


LEFT_TO_THE_CLIENT = {
    "overflow": (OVERFLOW, chat(user("Sum it"), *exchange("c1", "row " * 20_000), reply(), user("More"))),
    "overflow in other words": ("Input length 9000 exceeds the maximum allowed input length of 8160 tokens", wedged()),
    "overflow beside another fault": (OVERFLOW, wedged()),
    "policy": (POLICY, wedged()),
    "new attachment": (BAD_IMAGE, chat(user("Hi"), reply(), user("Is it valid?", BROKEN))),
    "old text": (TOO_LONG, chat(user("terms " * 2000), reply(), user("More"))),
    "request too large": (
        "Request exceeds the maximum of 30000 bytes",
        chat(user("Sum it"), *exchange("c1", "row " * 20_000), reply(), user("More")),
    ),
    "previous response": (
        "Previous response with id 'resp_abc123' not found.",
        {"model": "gpt-5", "previous_response_id": "resp_abc123", "input": [{"role": "user", "content": "Yes"}]},
    ),
    "referenced reply": (
        "Item with id 'msg_abc123' not found.",
        {
            "model": "gpt-5",
            "input": [{"type": "item_reference", "id": "msg_abc123"}, {"role": "user", "content": "Yes"}],
        },
    ),
}


@pytest.mark.parametrize("name", LEFT_TO_THE_CLIENT)
def test_what_the_client_must_act_on_is_sent_once_and_reaches_it(name, client, provider):
    error, body = LEFT_TO_THE_CLIENT[name]
    provider.use(lambda seen: rejection(error, 413 if "bytes" in error else 400))
    response = client()(body, "responses" if "input" in body else "chat")
    assert response.json()["error"]["message"] == error
    if name == "old text":  # the fallbacks are tried, and each keeps the text
        assert all(lost_from(seen.body, [max(strings_in(body), key=len)]) == [] for seen in response.sent)
    else:
        assert len(response.sent) == 1


@pytest.mark.parametrize("name", LEFT_TO_THE_CLIENT)
def test_heal_leaves_the_same_faults_alone(name):
    error, body = LEFT_TO_THE_CLIENT[name]
    assert convdoctor.heal(body, error=error, strict=True) == body
    assert not any(finding.fix for finding in convdoctor.check(body, error=error))


def test_an_overflow_behind_a_cured_fault_reaches_the_client(client, provider):
    provider.use(lambda seen: vaguely(seen) or rejection(OVERFLOW))
    assert client()(wedged()).json()["error"]["message"] == OVERFLOW


def test_bisect_shortens_only_the_output_that_the_model_has_read(client, provider):
    old, new = "old " * 15_000, "new " * 4000
    provider.use(lambda seen: rejection(OVERFLOW) if len(seen.raw) > 32_000 else None)
    response = client(bisect=True)(chat(user("Sum it"), *exchange("c1", old), *exchange("c2", new)))
    assert response.headers["convdoctor-healed"] == "rules=context-overflow; lost=tool-output"
    assert lost_from(response.sent[-1].body, [old, new]) == [old]


def test_bisect_does_not_take_out_the_prompt_that_is_being_asked(client, provider):
    provider.use(lambda seen: rejection(POLICY) if b"MARMOT" in seen.raw else None)
    send, asked = client(bisect=True), [user("Hi"), reply(), user("Tell me of the MARMOT")]
    assert send(chat(*asked)).status_code == 400
    moved_on = send(chat(*asked, user("Never mind")))
    assert (moved_on.status_code, moved_on.headers["convdoctor-healed"]) == (200, "rules=singled-out; lost=text")


def test_a_new_attachment_is_replaced_only_once_the_client_comes_back_with_more(client, provider):
    provider.use(no_images)
    send = client()
    prompts = [("Valid?",), ("Valid?",), ("Is this one any good?",), ("Is this one any good?", "Never mind.")]
    responses = [send(chat(user(BROKEN, *prompt))) for prompt in prompts]
    assert [response.status_code for response in responses] == [400, 400, 400, 200]
    assert responses[-1].headers["convdoctor-healed"] == "rules=corrupt-image; lost=attachment"


def test_a_remembered_loss_does_not_reach_a_new_conversation_that_starts_alike(client, provider):
    provider.use(no_images)
    send, opening = client(), user("Valid?", BROKEN)
    assert send(chat(opening, reply(), user("Sure?"))).status_code == 200
    assert send(chat(opening)).status_code == 400


def test_an_attachment_stays_if_a_fix_that_keeps_it_is_enough(client):
    body = wedged()
    body["messages"][0] = user("Look", BROKEN)
    response = client()(body)
    assert response.headers["convdoctor-healed"] == "rules=missing-tool-result; lost=nothing"
    assert b"image_url" in response.sent[-1].raw


@pytest.mark.parametrize(("count", "bad", "most_lost"), [(6, 0, 1), (9, 4, 1), (30, 0, 4)])
def test_one_unnamed_bad_image_does_not_cost_the_sound_ones(count, bad, most_lost, client, provider):
    links = [f"https://pier.example.invalid/{number}.png" for number in range(count)]
    pictures = [{"type": "image_url", "image_url": {"url": link}} for link in links]
    turns = [message for picture in pictures for message in (user("Look", picture), reply())]
    provider.use(lambda seen: rejection("Could not process image") if f'"{links[bad]}"'.encode() in seen.raw else None)
    response = client()(chat(*turns[:-1]))
    assert response.status_code == 200
    assert response.sent[-1].raw.count(b'"url"') >= count - most_lost


def test_a_lossy_cure_expires_and_the_original_is_tried_again(client, provider, monkeypatch):
    monkeypatch.setattr(memory, "LOSSY_CURE_SECONDS", -1)
    provider.use(no_images)
    send, body = client(), chat(user("Look", BROKEN), reply(), user("And?"))
    cured, renewed = send(body), send(body)
    assert [seen.raw for seen in renewed.sent] == [seen.raw for seen in cured.sent]
    provider.use(lambda seen: None)
    monkeypatch.setattr(memory, "LOSSY_CURE_SECONDS", 600)
    assert [[seen.body for seen in send(body).sent] for _ in range(2)] == [[body], [body]]


def test_thinking_that_was_switched_off_comes_back_with_the_next_prompt(client, provider):
    error = "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`."
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "read", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "ok"}]}
    body = {"model": "claude-sonnet-4-5", "thinking": {"type": "enabled"}, "messages": [user("Go"), call, result]}
    provider.use(lambda seen: rejection(error) if "thinking" in seen.body and b"Next" not in seen.raw else None)
    send = client()
    assert "thinking" not in send(body, "anthropic").sent[-1].body
    later = {**body, "messages": [*body["messages"], reply(), user("Next")]}
    assert [seen.body for seen in send(later, "anthropic").sent] == [later]


# Properties, over damaged histories in every dialect.

ERRORS = [
    "The request could not be processed.",
    TOO_LONG.replace("5000", "5"),
    "Conversation roles must alternate user/assistant/user/assistant/...",
    "System message must be at the beginning.",
    'messages: Unexpected role "system". The Messages API accepts a top-level `system` parameter',
    "messages: text content blocks must be non-empty",
    "messages.0.content: Input should be a valid string",
    "Request exceeds the maximum of 100 bytes",
    "No user query found in messages",
    OVERFLOW,
]


class Door:
    """A transport in front of a provider that is a function of the body. It returns an error's text, or None."""

    def __init__(self, dialect, verdict):
        self.path, self.verdict, self.accepted, self.requests = PATHS[dialect], verdict, [], 0
        self.transport = convdoctor.HealingTransport(httpx.MockTransport(self.answer))

    def answer(self, request):
        self.requests += 1
        if error := self.verdict(json.loads(request.content)):
            return httpx.Response(400, json={"error": {"message": error}})
        self.accepted.append(request.content)
        return httpx.Response(200, json={"id": "reply"})

    def send(self, body):
        """The body that the provider accepted, if it accepted one."""
        self.accepted, self.requests = [], 0
        request = httpx.Request("POST", f"http://127.0.0.1{self.path}", content=json.dumps(body).encode())
        self.transport.handle_request(request).close()
        return self.accepted[0] if self.accepted else None


def turns(data, dialect, model):
    """A damaged request with a system message, and the same conversation one and two turns later."""
    body = histories.request(dialect, model, data.draw(histories.damaged(dialect)))
    if dialect in ("anthropic", "chat") and data.draw(st.booleans()):
        history = history_of(body)
        history.insert(data.draw(st.sampled_from([0, len(history)])), {"role": "system", "content": "Said: system."})
    write = histories.WRITERS[dialect]
    for turn in range(3):
        history_of(body).extend(write("user", f"Said: question {turn}.", [], []))
        yield copy.deepcopy(body)
        history_of(body).extend(write("assistant", f"Said: answer {turn}.", [], []))


@pytest.mark.parametrize(("dialect", "model"), TARGETS)
@seeded(40)
def test_every_text_is_in_whatever_request_is_accepted(dialect, model, data):
    """The provider's errors are arbitrary, and it accepts after an arbitrary number of them."""
    errors = []
    door = Door(dialect, lambda body: errors.pop() if errors else None)
    for body in turns(data, dialect, model):
        errors[:] = data.draw(st.lists(st.sampled_from(ERRORS), max_size=4))
        accepted = door.send(body)
        said = [text for text in strings_in(body) if text.startswith(histories.SAID)]
        assert door.requests <= 14
        assert accepted is None or lost_from(json.loads(accepted), said) == []


def strict_verdict(body):
    if body.get("model", "").startswith("claude") and body["messages"][0]["role"] == "system":
        return ERRORS[4]
    return ERRORS[0] if judge.objections(body) else None


@pytest.mark.parametrize(("dialect", "model"), TARGETS)
@seeded(40)
def test_a_remembered_cure_gives_the_same_request_as_a_fresh_one(dialect, model, data):
    remembering = Door(dialect, strict_verdict)
    for turn, body in enumerate(turns(data, dialect, model)):
        fresh, remembered = Door(dialect, strict_verdict).send(body), remembering.send(body)
        assert (remembered and json.loads(remembered)) == (fresh and json.loads(fresh))
        assert not (turn and fresh) or remembering.requests == 1


def test_one_cure_removes_the_oldest_documents_that_bedrock_counts(provider, client):
    error = "You can't include more than 5 documents in a request. Reduce the number of documents and retry."
    provider.rule = lambda seen: rejection(error) if seen.raw.count(b'"document"') > 5 else None
    messages = []
    for number in range(10):
        sheet = {"document": {"format": "txt", "name": f"page {number}", "source": {"bytes": "YQ=="}}}
        messages += [{"role": "user", "content": [{"text": "Look."}, sheet]}, reply([{"text": "Seen."}])]
    send = client()
    for count in (8, 9, 10):
        response = send({"messages": messages[: 2 * count - 1]}, "bedrock")
        assert response.status_code == 200 and len({seen.raw for seen in response.sent}) <= 2
        blocks = [block for message in json.loads(response.sent[-1].raw)["messages"] for block in message["content"]]
        kept = [block["document"]["name"] for block in blocks if "document" in block]
        assert kept == [f"page {number}" for number in range(count - 5, count)]
