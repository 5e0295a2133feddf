"""Logs from files."""
