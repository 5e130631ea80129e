"""The rows of `scripts/performance`."""
