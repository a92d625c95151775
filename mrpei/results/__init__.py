"""Draws with their labels, and the tables made from them."""
