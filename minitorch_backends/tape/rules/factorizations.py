"""Gradients of matrix factorisations and solves."""
