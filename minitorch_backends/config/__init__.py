"""Which backends exist, which one is selected, and where compiled kernels are kept."""
