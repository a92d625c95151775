"""The public functions, and the public result classes with `plot` and `save`."""
