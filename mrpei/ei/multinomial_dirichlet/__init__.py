"""The published hybrid multinomial-Dirichlet model."""
