"""The sampler as named stages, which local models and the lens share."""
