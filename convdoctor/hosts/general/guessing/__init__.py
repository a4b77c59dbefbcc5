"""Telling whether the store of an unknown program is understood. The hosts `request` and `table` share it."""
