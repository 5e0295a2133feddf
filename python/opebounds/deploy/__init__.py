"""What runs inside scoring jobs. Nothing here imports more than NumPy."""
