"""Take one turn with the real Hermes, loading the session as its command line does. It runs in Hermes's own Python."""

import sys
from pathlib import Path

from hermes_state import SessionDB
from run_agent import AIAgent

store, url, model, mode, prompt = sys.argv[1:]
database = SessionDB(Path(store))
agent = AIAgent(
    provider="custom",
    base_url=url,
    api_key="none",
    api_mode=mode,
    model=model,
    enabled_toolsets=["file"],
    session_id="tides",
    session_db=database,
    quiet_mode=True,
    skip_context_files=True,
    skip_memory=True,
)
history = database.get_messages_as_conversation("tides", repair_alternation=True)
agent.run_conversation(prompt, conversation_history=history)
database.close()
