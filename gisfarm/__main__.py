import sys

from gisfarm.cli import main

sys.exit(main())
