"""What default bodies and devices both use, and that is no part of the contract."""
