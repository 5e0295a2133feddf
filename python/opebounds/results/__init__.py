"""Frozen results, and how they read in words."""
