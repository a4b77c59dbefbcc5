"""Records in, patches out. Every durable write to a file goes through `disk`."""
