"""Written by `make generate` from the declarations. Do not edit."""

