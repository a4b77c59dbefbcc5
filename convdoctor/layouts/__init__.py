"""Reading and repairing a store that is described by a layout, and not by a program of its own.

A layout file, `--column`, a guess and a shipped layout all become a `Layout`. `projecting` turns each stored message
into Chat Completions messages and notes where each value came from, and `writing` takes their changes back there.
"""
