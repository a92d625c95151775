"""Formulas: syntax, terms and their encoders."""
