"""Distances and the searches over them: the Python face of the Rust core."""
