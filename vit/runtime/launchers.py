"""This module finds which launcher started the process, and which rank that makes it."""

import os
import re
from dataclasses import dataclass

from vit.errors import require

RENDEZVOUS_VARIABLE = "VITMAE_RENDEZVOUS"  # a file, through which ranks on one machine meet
MPI_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")


@dataclass(frozen=True)
class Placement:
    rank: int
    size: int
    local_rank: int
    local_size: int
    # torchrun starts a process for each device. Others may start one for each machine.
    is_per_device: bool
    master: tuple[str, int] | None  # None where the ranks meet through a file


def find_placement() -> Placement | None:
    """Return None for a process that is on its own."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        master = None
        if RENDEZVOUS_VARIABLE not in env:
            require(
                "MASTER_ADDR" in env and "MASTER_PORT" in env,
                "RANK and WORLD_SIZE are set, but MASTER_ADDR and MASTER_PORT are not. "
                "Set all four, or none.",
            )
            master = env["MASTER_ADDR"], int(env["MASTER_PORT"])
        local_rank = int(env.get("LOCAL_RANK", 0))
        local_size = int(env.get("LOCAL_WORLD_SIZE", local_rank + 1))
        rank, size = int(env["RANK"]), int(env["WORLD_SIZE"])
        return Placement(rank, size, local_rank, local_size, "LOCAL_RANK" in env, master)
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:  # only srun sets this, and sbatch does not
        return _from_srun()
    require(
        all(int(env.get(name, 1)) == 1 for name in MPI_SIZES),
        "mpirun started several processes, and each would train on its own. Use torchrun or srun.",
    )
    return None


def _from_srun() -> Placement:
    env = os.environ
    tasks = [
        int(count)
        for count, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_STEP_TASKS_PER_NODE"])
        for _ in range(int(nodes or 1))
    ]
    host = env.get("MASTER_ADDR") or _first_host(env["SLURM_STEP_NODELIST"])
    # Jobs and steps that share a machine must not share a port.
    number = 16 * int(env["SLURM_JOB_ID"]) + int(env.get("SLURM_STEP_ID", 0))
    return Placement(
        rank=int(env["SLURM_PROCID"]),
        size=int(env["SLURM_STEP_NUM_TASKS"]),
        local_rank=int(env["SLURM_LOCALID"]),
        local_size=tasks[int(env["SLURM_NODEID"])],
        is_per_device=max(tasks) > 1,
        master=(host, int(env.get("MASTER_PORT", 20_000 + number % 10_000))),
    )


def _first_host(nodes: str) -> str:
    """Return gpu03 for gpu[03-05,09],other. A container may have no scontrol to ask."""
    return re.sub(r"\[(\w+)[^\]]*\]", r"\1", nodes).partition(",")[0]
