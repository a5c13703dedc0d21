"""Where each kernel lies on its device's roofline, what holds it back, and what to try."""
