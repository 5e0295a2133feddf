"""What runs inside scoring jobs. Loading and scoring import NumPy alone."""
