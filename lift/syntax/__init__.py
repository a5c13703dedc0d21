"""From source text to typed terms."""
