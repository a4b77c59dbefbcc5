"""The tables of opencode, which Kilo Code keeps too."""
