import sys

from needle.cli import main

sys.exit(main())
