"""From a log and a policy to bounds, intervals and checks."""
