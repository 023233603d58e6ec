"""usage: python -m meslab.jobs.scheduler FOLDER LISTENING_DESCRIPTOR"""

import gc
import sys

if __name__ == "__main__":
    gc.disable()  # a job is waiting, and imports create many objects and little garbage
    from meslab.jobs.scheduler.process import main

    gc.freeze()
    gc.enable()
    main(sys.argv[1], int(sys.argv[2]))
