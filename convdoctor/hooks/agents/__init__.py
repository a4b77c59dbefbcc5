"""One module for each agent. A hook runs at every prompt, so a module imports little until a turn has failed.

Each module has three functions:

- `folder() -> str` gives the agent's own folder, whether or not it exists.
- `installation(command: list[str]) -> Installation` says what `setup` adds. `command` runs the hook.
- `answer(event: dict) -> dict | None` is given what the adapter sent, and returns what to print as JSON.
"""
