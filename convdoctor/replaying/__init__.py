"""Asking the provider itself. Only `client` touches the network, and only once it is asked to send."""
