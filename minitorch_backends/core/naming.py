"""The package's name in what it prints, as in "minitorch.float32". Libraries parse these, so the alias changes it."""

prefix = "minitorch"
