"""The protocols of model servers. Each module reads and writes one of them."""
