"""Parsing, finding spans and splicing bytes. No I/O."""
