"""Neural networks: clients of the compiler, whose maths is written in the language."""
