"""The charts of a result."""
