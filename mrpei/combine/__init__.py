"""The combiner: MRP estimates become priors for the transition model."""
