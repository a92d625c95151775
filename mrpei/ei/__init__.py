"""Ecological inference: who moved from which party to which."""
