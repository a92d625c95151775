"""Reconciliation of inputs with each other, for `check_files` and every fit."""
