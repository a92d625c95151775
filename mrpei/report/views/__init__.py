"""Results, sorted and aggregated for display."""
