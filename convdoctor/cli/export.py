import sys
from dataclasses import replace

from convdoctor.cli.shared_options import ErrorText, Reading, Store, reads_stores
from convdoctor.dialects import render_request
from convdoctor.output.json_format import as_json
from convdoctor.reading.conversations import one_conversation
from convdoctor.stores.view import View


@reads_stores
def command(
    reading: Reading,
    store: Store = None,
    error: ErrorText = None,
) -> None:
    """Print the request body that the agent would send.

    The next user message is not included. Stores rarely hold the system prompt and the tool definitions, so those
    may be missing too.

    \b
    Examples:
      convdoctor export session.jsonl > request.json
      convdoctor export state.db --conversation 9b9f --dialect anthropic
    """
    assert store
    with View() as view:
        chosen = one_conversation(view, store, replace(reading.options, error=error))
        sys.stdout.write(as_json(render_request(chosen.conversation)))
