"""Simulation studies of the transition models, after the published design."""
