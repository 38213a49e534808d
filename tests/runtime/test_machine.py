import warnings

import pytest
import torch

from vit import UserError, parallel
from vit.runtime.device import pick_device
from vit.runtime.launchers import Placement, find_placement


def test_srun_places_a_task_and_mpirun_is_refused(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")  # sbatch sets this too
    assert find_placement() is None
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    with pytest.raises(UserError, match="mpirun"):
        find_placement()
    step = {
        "STEP_NUM_TASKS": 5,
        "STEP_TASKS_PER_NODE": "2(x2),1",
        "STEP_NODELIST": "gpu[03-04,9],b",
    }
    for name, value in (step | {"JOB_ID": 1, "PROCID": 3, "LOCALID": 1, "NODEID": 1}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert find_placement() == Placement(3, 5, 1, 2, True, ("gpu03", 20_016))


@pytest.mark.parametrize(("quota", "expected"), [("350000 100000", 4), ("max 100000", 64)])
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, quota, expected):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(parallel, "CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    assert parallel.cores() == expected


def test_a_gpu_that_this_torch_cannot_drive_is_named(monkeypatch):
    old_driver = "CUDA initialization: The NVIDIA driver on your system is too old"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn(old_driver, stacklevel=1))
    with pytest.raises(UserError, match="driver is too old"):
        pick_device()
    card = {"is_available": True, "get_device_capability": (7, 0), "get_device_name": "V100"}
    for name, value in (card | {"get_arch_list": ["sm_75", "sm_90", "sm_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    with pytest.raises(UserError, match=r"no kernels for the V100.*cu126"):
        pick_device()
