"""Rules, strategies, derivations and plans."""
