"""The built-in rules: in the language where it can say them, and otherwise in Python."""
