"""A reverse proxy to one upstream, with the healer in between."""
