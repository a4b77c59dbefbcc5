"""The record of every repair and undo, kept in the user's state folder. docs/safety.md gives the format."""
