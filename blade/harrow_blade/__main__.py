import sys

from harrow_blade.main import main

sys.exit(main())
