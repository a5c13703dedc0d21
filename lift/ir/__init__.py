"""Terms, types, index arithmetic, the prover, the printer and the interpreter."""
