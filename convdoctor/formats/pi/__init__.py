"""The session entries of pi, which OpenClaw stores too: their tree, their messages, and how those are sent."""
