"""Turning results into text for people and formats for programs. Stored text stays text in all of them."""
