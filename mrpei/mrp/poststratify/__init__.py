"""Poststratification: from a fitted model and a frame to draws of votes."""
