"""Cross-validation by area: the folds, and the direct estimates that they are compared with."""
