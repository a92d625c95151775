"""MCMC samplers and convergence diagnostics."""
