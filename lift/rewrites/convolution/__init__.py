"""Other ways to compute a convolution, and the choice among them (docs/convolution.md)."""
