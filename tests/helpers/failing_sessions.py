"""Claude Code sessions in the test's home folder whose last turn failed."""

import json
from datetime import UTC, datetime, timedelta

from tests.helpers import claude_code

BAD_ID = "functions.Read:0"
BAD_ID_ERROR = "API Error: 400 messages.1.content.0.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
UNKNOWN_ERROR = "API Error: 400 Upstream said no (code Q7)"
NO_CREDIT = "API Error: 400 Your credit balance is too low to access the Anthropic API."


class Session:
    """A prompt, a call with its result, and then the error."""

    def __init__(self, home, project, error=BAD_ID_ERROR, id=claude_code.SESSION):
        self.id, self.project = id, project
        self.path = home / ".claude" / "projects" / "-project" / f"{id}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        call_id = BAD_ID if error == BAD_ID_ERROR else "toolu_1"
        self.log = claude_code.Transcript("2.1.358")
        self.log.user("Read the notes")
        self.log.reply(claude_code.thinking(), claude_code.call(call_id))
        self.log.user([claude_code.result(call_id, "milk")])
        if error:
            self.log.error(error)
        else:
            self.log.reply(claude_code.text("Milk."))
        self._append(self.log.records)

    def _append(self, records):
        with self.path.open("a", encoding="utf-8") as file:
            for record in records:
                file.write(json.dumps({**record, "sessionId": self.id, "cwd": str(self.project)}) + "\n")

    def fails_again(self, error):
        later = {"timestamp": (datetime.now(UTC) + timedelta(seconds=len(self.log.records))).isoformat()}
        self._append([self.log.user("Well?", **later), self.log.error(error, **later)])

    def works_again(self):
        later = {"timestamp": (datetime.now(UTC) + timedelta(seconds=len(self.log.records))).isoformat()}
        count = len(self.log.records)
        self.log.user("Well?", **later)
        self.log.reply(claude_code.text("Milk."), **later)
        self._append(self.log.records[count:])
