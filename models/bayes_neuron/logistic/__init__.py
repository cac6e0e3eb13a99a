"""The logistic likelihood: its kernel, approximations, and the targets of the compiled sampler."""
