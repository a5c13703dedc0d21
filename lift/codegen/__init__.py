"""From lowered terms to a loop IR, and from that to OpenCL C or C."""
