"""The types that every layer shares. Nothing here knows a host, a rule or a file."""
