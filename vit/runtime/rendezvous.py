"""The ranks find one another through a store, and choose the network to talk over."""

import os
import socket
import time
import uuid
from contextlib import suppress
from datetime import timedelta

import psutil
import torch.distributed as dist

from vit.errors import require

from .launchers import RENDEZVOUS_VARIABLE, Placement

ARRIVAL_TIMEOUT = timedelta(minutes=30)


def fresh_store(placement: Placement) -> dist.Store:
    """Return the ranks' store, under a prefix that no earlier start has used.

    torchrun keeps its store over a restart, with the addresses of the dead ranks in it. Its count
    of restarts differs from machine to machine, so rank 0 hands a random prefix to each that asks.
    """
    rank, size = placement.rank, placement.size
    store: dist.Store
    if placement.master is None:
        store = dist.FileStore(os.environ[RENDEZVOUS_VARIABLE], size)
    else:
        host, port = placement.master
        address = f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"
        store, _, _ = next(dist.rendezvous(address, rank, size, timeout=ARRIVAL_TIMEOUT))
    store.set_timeout(ARRIVAL_TIMEOUT)
    token, deadline = uuid.uuid4().hex, time.monotonic() + ARRIVAL_TIMEOUT.total_seconds()
    if rank:
        store.set(f"asks/{rank}", token)
        token = store.get(f"answers/{token}").decode()
        store.add(token, 1)
    while not rank and store.add(token, 0) < size - 1:
        require(time.monotonic() < deadline, "Some ranks did not start.")
        for other in range(1, size):
            store.set(f"answers/{store.get(f'asks/{other}').decode()}", token)
        time.sleep(0.02)
    return dist.PrefixStore(token, store)


def gloo_interface(placement: Placement, store: dist.Store) -> str | None:
    """Name the interface that leads to the other machines, if gloo would not find it.

    gloo listens on the address of the host's name, which Debian and Ubuntu point at loopback.
    """
    if placement.master is None or placement.size == placement.local_size:
        return None
    store.set(f"master/{placement.rank}", _address_of(placement.master[0]) or "")
    if "GLOO_SOCKET_IFNAME" in os.environ or _address_of(socket.gethostname()):
        return None
    # The first machine cannot tell its own address by its name, but the others have it.
    seen = (store.get(f"master/{rank}").decode() for rank in range(placement.size))
    if not (master := next(filter(None, seen), None)):
        return None
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((master, placement.master[1]))  # this picks a route, and sends nothing
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, found in interfaces if own in [a.address for a in found]), None)


def _address_of(host: str) -> str | None:
    """Return its IPv4 address, unless that is loopback."""
    with suppress(OSError):
        address = socket.gethostbyname(host)
        return None if address.startswith("127.") else address
    return None
