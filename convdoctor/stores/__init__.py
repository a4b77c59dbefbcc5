"""Reading records from files and databases, and writing patches to them. Every durable write goes through `disk`."""
