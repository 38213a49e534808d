import json
import threading

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vitmae
from tests.helpers import losses, tiny
from vit.train.logging import trackers


def test_tensorboard_gets_the_losses_and_the_picture(tmp_path, photos):
    vitmae.pretrain(data=photos, out=tmp_path, **tiny(log__tensorboard=True))
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(losses(tmp_path))
    assert [event.step for event in events.Images("reconstruction")] == [8]


def test_the_real_wandb_client_gets_the_losses_and_the_picture(tmp_path, photos, monkeypatch):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    vitmae.pretrain(data=photos, out=tmp_path, **tiny(log__wandb=True))
    wandb.teardown()
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    history = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in map(Record.FromString, leveldb_records(log.read_bytes()))
    ]
    logged = [(row["step"], row["loss"]) for row in history if "loss" in row]
    assert logged == list(enumerate(losses(tmp_path), 1))
    assert list(log.parent.glob("files/media/images/reconstruction*.png"))


def leveldb_records(data):
    """After a 7-byte file header come chunks: checksum, length, kind, payload, in 32 kB blocks."""
    at, record = 7, b""
    while at + 7 <= len(data):
        if (room := -at % 32768 or 32768) < 7:
            at += room
            continue
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record += data[at + 7 : (at := at + 7 + length)]
        if kind in (1, 4):  # a whole record, or the last chunk of one
            yield record
            record = b""


@pytest.mark.parametrize(("fault", "said"), [("hangs", "left behind"), ("fails", "goes on")])
def test_a_tracker_that_hangs_or_fails_does_not_hold_up_the_run(
    tmp_path, photos, monkeypatch, capsys, fault, said
):
    released = threading.Event()

    def connect(*_):
        if fault == "hangs":
            released.wait()
        raise ConnectionError("down")

    monkeypatch.setattr("vit.train.logging.logs.WandB", connect)
    monkeypatch.setattr(trackers, "SECONDS_TO_FINISH", 0.1)
    assert vitmae.pretrain(data=photos, out=tmp_path, **tiny(log__wandb=True)).model.exists()
    assert said in capsys.readouterr().err
    released.set()
