"""The portable back end, for CUDA and any other device."""
