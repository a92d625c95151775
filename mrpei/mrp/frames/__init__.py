"""Extension of a frame by variables with known area totals."""
