"""The real Claude Code reaches a provider's context limit, and compacts under `run` exactly as it does alone."""

import json

from tests.provider import Provider, Reply, Response, call
from tests.wire.launching.real import real_program, start

FILES, LINES = 7, 600
LIMIT = 130_000
"""The most characters of history that the provider takes, which is about three files."""
QUIET = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"


def lines_of(number):
    return [f"ledger {number} line {line:04} counts the crates on the quay" for line in range(LINES)]


class LimitedProvider(Provider):
    """Asks for each file in turn, and rejects a history that is past the limit.

    The usage that it reports is so low that only the error makes Claude Code compact.
    """

    def __init__(self, project):
        super().__init__(self._judge, any_path=True)
        self.project, self.asked_for, self.seen_whole = project, 0, set()
        self.requests = []
        """For each: whether it asks for a summary, the files that it holds whole, and its status."""

    def _judge(self, request):
        if request.dialect is None:
            return Response(200, '{"input_tokens": 100}')
        history = json.dumps(request.history)
        wants_summary = "<summary>" in json.dumps(request.history[-1])
        whole = [number for number in range(FILES) if all(line in history for line in lines_of(number))]
        status = 400 if len(history) > LIMIT else 200
        self.requests.append(("summary" if wants_summary else "turn", whole, status))
        if status == 400:
            return f"prompt is too long: {len(history) * 200_000 // LIMIT} tokens > 200000 maximum"
        self.seen_whole.update(whole)
        if wants_summary:
            return Reply("<summary>Some ledgers were read.</summary>")
        if self.asked_for == FILES:
            return Reply("ALL READ")
        reading = call(f"toolu_{self.asked_for}", "Read", file_path=str(self.project / f"ledger{self.asked_for}.txt"))
        self.asked_for += 1
        return Reply(calls=[reading])


def read_ledgers(claude, home, run_options):
    """Return the provider, once Claude Code has read every file."""
    (project := home / "project").mkdir(parents=True)
    for number in range(FILES):
        (project / f"ledger{number}.txt").write_text("\n".join(lines_of(number)))
    with LimitedProvider(project) as provider:
        variables = {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "invented", **dict.fromkeys(QUIET, "1")}
        words = [claude, "-p", "Read the ledgers.", "--model", "claude-sonnet-4-5", "--allowedTools", "Read"]
        done = start(words, home, provider.url, {**variables, "CLAUDE_CODE_TMPDIR": str(home)}, run_options)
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
