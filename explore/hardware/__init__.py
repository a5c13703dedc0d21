"""Exploring hardware: the parameters of an accelerator, and the tiles of an FPGA."""
