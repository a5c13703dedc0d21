"""Devices, buffers, launches and the cache."""
