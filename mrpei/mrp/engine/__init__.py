"""The multinomial logit kernel, its sampler, and predictions from its draws."""
