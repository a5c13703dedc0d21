"""Building, checking and timing programs where a bad one can do no harm."""
