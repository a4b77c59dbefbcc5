"""Curing a conversation from inside its agent. `setup` installs an adapter, which calls `convdoctor hook AGENT`."""
