"""The public tensor functions, by family."""
