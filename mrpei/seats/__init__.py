"""Rules that turn votes into seats."""
