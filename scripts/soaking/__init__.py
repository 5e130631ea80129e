"""The parts of `scripts/soak`. `worker/` has the program that it runs."""
