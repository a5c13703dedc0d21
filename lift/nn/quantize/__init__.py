"""Low precision: finding a program's layers, calibrating them, and the rules that narrow them."""
