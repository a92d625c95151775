"""``python -m mrpei``."""

import sys

from mrpei.cli import main

if __name__ == "__main__":
    sys.exit(main())
