"""Input, checked once at the edge and turned into typed arrays."""
