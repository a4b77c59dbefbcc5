"""Helping a user to write a layout: printing the one in use or a draft, and comparing it with a real request."""
