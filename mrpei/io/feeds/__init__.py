"""Declared results: the progress of each count, and whether its votes are plausible."""
