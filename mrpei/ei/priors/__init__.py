"""Priors on the cells of a transition table."""
