"""usage: python -I -S __main__.py MODULE [ARGUMENT...]"""

import importlib
import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.normpath(os.path.join(__file__, *[os.pardir] * 5)))
    module = importlib.import_module(f"meslab.drivers.embedded.runtime.{sys.argv[1]}")
    sys.exit(module.main(sys.argv[2:]))
