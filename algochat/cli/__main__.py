"""`python -m algochat.cli`, for where the `algochat` script is not on the PATH."""

import sys

from algochat.cli import main

sys.exit(main())
