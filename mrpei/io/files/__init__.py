"""From a file to text fields under a header."""
