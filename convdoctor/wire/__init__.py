"""Healing requests between an agent and its provider. `healer` decides; `transport` and `proxy` do the I/O."""
