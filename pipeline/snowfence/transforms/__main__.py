"""A local worker process. Its argument is the descriptor of its pipe."""

import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection

from snowfence.model.runtime import tune_process
from snowfence.transforms import local_import

# The job's own process decides what a signal means: a stream finishes its batch first.
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)


def end_with(parent: int) -> None:
    """A bundle can take hours, and is of no use once its job is killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


threading.Thread(target=end_with, args=(os.getppid(),), daemon=True).start()

tune_process()
with local_import():
    from snowfence.transforms.workers import serve

serve(Connection(int(sys.argv[1])))
