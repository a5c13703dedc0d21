"""`python -m lift.cli`, for where the `lift` script is not on the path."""

import sys

from lift.cli.main import main

sys.exit(main())
