"""Programs and derivations for people to read: highlighted, as a page, and in a notebook.

What needs Pygments or Jinja is imported only where it is used, so `import lift` stays quick.
"""
