"""Saving, loading and format migrations."""
