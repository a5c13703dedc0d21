"""Oclgrind takes its settings when it is first opened, by whichever test comes first."""

import os

os.environ.update(OCLGRIND_DATA_RACES="1", OCLGRIND_UNIFORM_WRITES="1")
