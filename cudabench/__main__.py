import sys

from cudabench.cli import main

sys.exit(main())
