"""One module per family of programs."""
