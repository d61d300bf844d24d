"""The one lock over what the store keeps in memory."""

import os
import threading

# Never held across a wait or a read of the disk. A fork waits for it.
BOOKKEEPING = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A forked child has only the thread that forked, which is the one that holds the lock.
    os.register_at_fork(
        before=BOOKKEEPING.acquire,
        after_in_parent=BOOKKEEPING.release,
        after_in_child=BOOKKEEPING.release,
    )
