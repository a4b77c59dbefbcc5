"""The session entries that pi and OpenClaw store: their tree, their messages, and how those messages are sent."""
