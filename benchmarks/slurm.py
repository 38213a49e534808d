"""This runs the docs' Slurm script, and plain srun, under a real one-node Slurm.

Run it as root, with Debian's slurm-wlm and munge installed: python -m benchmarks.slurm
"""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jsonargparse import auto_cli

from .race import publish
from .soak import write_data

DOCS = Path(__file__).parent.parent / "docs/machines.md"
RESOURCES = {
    "--nodes=8 --gpus-per-node=8": "--nodes=1",
    "--time=12:00:00 --signal=B:USR1@180": "--time=2 --signal=B:USR1@45",
    "--nproc-per-node 8": "--nproc-per-node 2",
}
CONFIG = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmdParameters=config_overrides
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES
"""


@contextmanager
def cluster(folder: Path) -> Iterator[None]:
    (folder / "slurm.conf").write_text(
        CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder)
    )
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]
    munge = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
    with ExitStack() as daemons, (folder / "daemons.log").open("w") as log:
        for daemon in (munge, ["slurmctld", "-D"], ["slurmd", "-D"]):
            process = daemons.enter_context(subprocess.Popen(daemon, stdout=log, stderr=log))
            daemons.callback(process.terminate)
            time.sleep(2)
        yield


def pretraining(folder: Path, out: str, steps: int) -> list[str]:
    model = {"width": 32, "depth": 2, "heads": 2, "image_size": 16, "decoder_width": 16}
    places = [f"--data={folder}/images", f"--val={folder}/held-out", f"--out={folder}/{out}"]
    loop = [f"--train.steps={steps}", "--train.batch_size=8", "--train.compile=false"]
    shape = [f"--model.{name}={value}" for name, value in model.items()]
    return ["pretrain", "--config=mae-cifar", "--train.device=cpu", *places, *loop, *shape]


def weights(run: Path) -> bytes:
    return (run / "model/model.safetensors").read_bytes()


def run(steps: int = 3500) -> dict[str, Any]:
    """Each way of starting two ranks must give the weights of an unbroken run.

    Args:
        steps: Length of the run, which must outlast the job's 75 seconds.
    """
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ["OMP_NUM_THREADS"] = "1"
    script = re.findall(r"```sh\n(#!/bin/bash.*?)```", DOCS.read_text(), re.S)[0]
    for large, small in RESOURCES.items():
        assert large in script
        script = script.replace(large, small)
    with TemporaryDirectory() as scratch, cluster(folder := Path(scratch)):
        write_data(folder)
        (folder / "train.sh").write_text(script)

        def call(*command: str) -> str:
            return subprocess.run(
                command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True
            ).stdout

        call("sbatch", "--output=job.log", "train.sh", *pretraining(folder, "batch", steps))
        while call("squeue", "--noheader").strip():
            time.sleep(2)
        log = (folder / "job.log").read_text()
        assert (folder / "batch/model").exists(), log
        call("vitmae", *pretraining(folder, "unbroken", steps), "--devices=2")
        call("srun", "--ntasks=2", "vitmae", *pretraining(folder, "srun", 50))
        call("vitmae", *pretraining(folder, "short", 50), "--devices=2")
        return {
            "saved_at": re.findall(r"saved at step (\d+)", log),
            "resumed_from": re.findall(r"Resuming from step (\d+)", log),
            "sbatch_equals_unbroken": weights(folder / "batch") == weights(folder / "unbroken"),
            "srun_equals_unbroken": weights(folder / "srun") == weights(folder / "short"),
        }


if __name__ == "__main__":
    publish(auto_cli(run))
