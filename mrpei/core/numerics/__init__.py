"""Compiled numerical routines."""
