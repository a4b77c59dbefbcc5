"""Inspecting and shrinking images and PDFs. Nothing here knows a conversation, so rules and hosts may both use it."""
