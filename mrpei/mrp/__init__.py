"""Multilevel regression and poststratification: how each area votes."""
