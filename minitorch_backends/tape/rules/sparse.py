"""Gradients of products with sparse matrices."""
