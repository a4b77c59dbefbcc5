"""A conversation as a person reads it, and as JSON."""
