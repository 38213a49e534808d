"""The watchdog ends a rank whose peers are gone, even while it waits for its GPU."""

import os
import threading
import time

import torch
import torch.distributed as dist

from .world import World

HEARTBEAT_SECONDS = 1
GRACE_SECONDS = 10  # for this rank to notice the failure by itself, and to begin its last save
RUNNING, FAILED = range(2)


class Watchdog:
    """Each rank's thread joins an all-reduce once a second, until all are done or one fails."""

    def __init__(self, world: World, group: dist.ProcessGroup) -> None:
        self._world, self._group = world, group
        self._left, self._failed = threading.Event(), False
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self, failed: bool) -> None:
        self._failed = failed
        self._left.set()
        self._thread.join(2 * HEARTBEAT_SECONDS if failed else None)

    def _watch(self) -> None:
        reason = self._await_failure()
        if reason is None or self._left.wait(GRACE_SECONDS):
            return
        while self._world.saving.is_set():
            time.sleep(0.1)
        if not self._left.wait(HEARTBEAT_SECONDS):
            try:
                os.write(2, f"Error: Rank {self._world.rank} ends, because {reason}\n".encode())
            finally:
                os._exit(1)

    def _await_failure(self) -> str | None:
        while True:
            self._left.wait(HEARTBEAT_SECONDS)
            state = torch.tensor([not self._left.is_set(), self._failed], dtype=torch.int32)
            try:
                dist.all_reduce(state, dist.ReduceOp.MAX, self._group)
            except RuntimeError as error:
                return f"another rank died or cannot be reached: {error}"
            if state[FAILED]:
                return "another rank has failed."
            if not state[RUNNING]:
                return None
