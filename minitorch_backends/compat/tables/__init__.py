"""The tables of names. Every module here is one, and is found without being listed."""
