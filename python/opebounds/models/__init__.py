"""Models of the reward and of the logging policy."""
