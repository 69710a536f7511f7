"""What an op runs through on its way to a device: the current stack of decorators, and grad mode."""
