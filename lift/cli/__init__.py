"""The `lift` command."""
