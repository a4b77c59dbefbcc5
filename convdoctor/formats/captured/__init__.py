"""What recordings and traces share: they hold requests that were sent, and what became of each."""
