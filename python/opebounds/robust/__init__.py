"""Values under the worst shift of the world within a KL radius."""
