"""What exists only so that `import torch` works: the alias, and tables of the names that libraries ask for."""
