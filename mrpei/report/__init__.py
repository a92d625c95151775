"""Plots of results, and the page that presents them."""
