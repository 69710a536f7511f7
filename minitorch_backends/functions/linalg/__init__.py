"""Linear algebra. `linalg` imports all of it, and `functions.matrices` each part that a call needs."""
