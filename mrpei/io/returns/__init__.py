"""From text fields to validated returns."""
