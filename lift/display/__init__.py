"""Programs and derivations for people to read: highlighted, as a page, and in a notebook.

Its modules import Pygments, Jinja and IPython, so the rest of Lift imports them where they're used.
"""
