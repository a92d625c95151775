"""A simulated country with known parameters."""
