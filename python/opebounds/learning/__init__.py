"""Policies learned from a log."""
