"""From files to validated objects."""
