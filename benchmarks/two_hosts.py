"""This trains on two hosts, which are network namespaces, and cuts the link between them.

Run it as root, with iproute2 installed: python -m benchmarks.two_hosts
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from jsonargparse import auto_cli

from vit.store.run_folder import read_rows

from .race import publish
from .slurm import pretraining, weights
from .soak import write_data

HOSTS = {"vitmae-a": "10.77.0.1", "vitmae-b": "10.77.0.2"}
FIRST, SECOND = HOSTS


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


@contextmanager
def network() -> Iterator[None]:
    try:
        for host in HOSTS:
            ip(f"netns add {host}")
        ip(f"link add wire netns {FIRST} type veth peer name wire netns {SECOND}")
        for host, address in HOSTS.items():
            for command in (
                f"addr add {address}/24 dev wire",
                "link set wire up",
                "link set lo up",
            ):
                ip(f"-n {host} {command}")
        yield
    finally:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "delete", host], check=False)


def start(
    folder: Path, command: list[str], is_torchrun: bool = True
) -> list[subprocess.Popen[bytes]]:
    """On each host, its own name resolves to loopback, as it does on Debian."""
    agents = []
    for rank, host in enumerate(HOSTS):
        names = {**HOSTS, host: "127.0.1.1", "localhost": "127.0.0.1"}
        (folder / host).write_text(
            "".join(f"{address} {name}\n" for name, address in names.items())
        )
        become = f'hostname {host} && mount --bind {folder / host} /etc/hosts && exec "$@"'
        inside = [
            "ip",
            "netns",
            "exec",
            host,
            "unshare",
            "--uts",
            "--mount",
            "sh",
            "-c",
            become,
            "sh",
        ]
        torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--rdzv-backend=c10d"]
        torchrun += [f"--rdzv-endpoint={FIRST}:29500", "--rdzv-id=test"]
        kubeflow = {
            "RANK": str(rank),
            "WORLD_SIZE": "2",
            "MASTER_ADDR": FIRST,
            "MASTER_PORT": "29501",
        }
        env = os.environ | {"OMP_NUM_THREADS": "1"} | ({} if is_torchrun else kubeflow)
        python = [sys.executable, *(torchrun if is_torchrun else []), "-m", "vitmae"]
        with (folder / f"{host}.log").open("a") as log:
            agents.append(
                subprocess.Popen([*inside, *python, *command], stdout=log, stderr=log, env=env)
            )
    return agents


def is_running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def run(steps: int = 600, timeout_seconds: int = 20) -> dict[str, Any]:
    """Both sides must end after the cut, and the same command must give the unbroken weights.

    Args:
        steps: Length of the run.
        timeout_seconds: The limit that the run is given, as train.timeout_minutes.
    """
    with TemporaryDirectory() as scratch, network():
        write_data(folder := Path(scratch))

        def finish(agents: list[subprocess.Popen[bytes]]) -> None:
            codes = [agent.wait(300) for agent in agents]
            assert codes == [0, 0], "".join(path.read_text() for path in folder.glob("*.log"))

        finish(start(folder, pretraining(folder, "unbroken", steps)))
        command = [
            *pretraining(folder, "cut", steps),
            f"--train.timeout_minutes={timeout_seconds / 60}",
        ]
        agents = start(folder, command)
        while len(read_rows(folder / "cut/metrics.jsonl")) < 5:
            time.sleep(0.05)
        ranks = [psutil.Process(agent.pid).children()[0] for agent in agents]
        ip(f"-n {SECOND} link set wire down")
        cut, ended = time.monotonic(), {}
        while len(ended) < 2:
            time.sleep(0.1)
            for host, rank in zip(HOSTS, ranks, strict=True):
                if not is_running(rank):
                    ended.setdefault(host, round(time.monotonic() - cut))
        time.sleep(5)
        # torchrun's own agent can wait on its dead store until the kernel gives the connection up.
        lingering = [
            host for host, agent in zip(HOSTS, agents, strict=True) if agent.poll() is None
        ]
        for agent in agents:
            agent.kill()
            agent.wait()
        saved = [path.name for path in (folder / "cut/checkpoints").glob("step-*")]
        ip(f"-n {SECOND} link set wire up")
        finish(start(folder, command))
        finish(start(folder, [*pretraining(folder, "nodes", 5), "--devices=2"], is_torchrun=False))
        return {
            "seconds_from_cut_to_end": ended,
            "torchrun_agents_left": lingering,
            "saved_after_the_cut": saved,
            "equals_unbroken": weights(folder / "cut") == weights(folder / "unbroken"),
            "two_ranks_a_host_without_torchrun": "4 × CPU" in (folder / f"{FIRST}.log").read_text(),
        }


if __name__ == "__main__":
    publish(auto_cli(run))
