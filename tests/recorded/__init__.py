"""Requests that real hosts sent, kept beside the stores that they sent them from. See fixtures/README.md."""
