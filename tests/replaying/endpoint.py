"""The test provider as an endpoint for `replay`. It is strict about form, so that a malformed request shows."""

import re
from itertools import pairwise

from tests.helpers.judge import objections
from tests.provider import NOT_FOUND, VAGUE, Provider, accept_all

PATHS = {
    "chat": r"/v1/chat/completions",
    "responses": r"/v1/responses",
    "anthropic": r"/v1/messages",
    "gemini": r"/v1beta/models/[^/:]+:generateContent",
    "bedrock": r"/model/[^/:]+/converse",
}


class Endpoint(Provider):
    """It serves only the exact paths, with `prefix` in place of /v1. `rule` is given each well-formed request."""

    def __init__(self, rule=None, prefix="", strict=True):
        super().__init__(self._judge)
        self.own_rule, self.strict = rule or accept_all, strict
        self.paths = [prefix + path.removeprefix("/v1") if prefix else path for path in PATHS.values()]
        self.malformed = []

    def _judge(self, request):
        if not any(re.fullmatch(path, request.path.partition("?")[0]) for path in self.paths):
            return NOT_FOUND
        problems = _problems(request.dialect, request) if self.strict else []
        self.malformed += problems
        return VAGUE if problems else self.own_rule(request)


def _problems(dialect, seen):
    history, found = seen.history, objections(seen.body)
    roles = [message.get("role") for message in history if message.get("role") != "system"]
    if roles[0] != "user" or roles[-1] in ("assistant", "model"):
        found.append("it must begin with the user, and not end with the assistant")
    if dialect in ("anthropic", "bedrock") and any(a == b for a, b in pairwise(roles)):
        found.append("roles must alternate")
    if dialect == "anthropic" and not ("anthropic-version" in seen.headers and "max_tokens" in seen.body):
        found.append("the version header and max_tokens are required")
    if dialect == "bedrock" and '"toolUse"' in seen.text and "toolConfig" not in seen.body:
        found.append("toolConfig is required")
    if dialect in ("gemini", "bedrock") and {"model", "modelId"} & seen.body.keys():
        found.append("the model belongs in the path")
    for index, item in enumerate(history if dialect == "responses" else ()):
        if item.get("type") == "reasoning" and "id" not in history[index + 1]:
            found.append(f"{index}: reasoning lacks its following item")
        if item.get("id", "").startswith("fc_") and history[index - 1].get("type") != "reasoning":
            found.append(f"{index}: a call lacks its reasoning")
    return found
