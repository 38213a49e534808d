from pathlib import Path

import torch

from vit.train.feed import Feed
from vit.train.plan import Draw
from vit.train.task import Batch


class Growing:
    """Later batches outgrow the room that was judged from the first."""

    def load(self, draw):
        samples = torch.from_numpy(draw.samples)
        wide = samples[:, None].repeat(1, 1 + int(samples[0]))
        return Batch({"samples": samples.byte(), "wide": wide.T.float().T}, {})


def test_batches_arrive_whole_and_in_order_and_outlast_their_slots():
    draws = [Draw.of(range(start, start + 3)) for start in range(60)]
    with Feed(Growing(), draws, torch.device("cpu"), workers=3) as feed:
        batches = list(feed)
    torch.testing.assert_close(batches, [Growing().load(draw).tensors for draw in draws])


def test_large_orders_and_large_replies_do_not_block_each_other():
    draws = [Draw.of([0, 0]), *5 * [Draw.of(30_000 * [9])]]
    with Feed(Growing(), draws, torch.device("cpu"), workers=1) as feed:
        assert [len(batch["wide"]) for batch in feed] == list(map(len, draws))


def test_batches_need_no_room_in_dev_shm():
    with Feed(Growing(), 4 * [Draw.of([1, 2])], torch.device("cpu"), workers=2) as feed:
        before = Path("/proc/self/maps").read_text()
        assert len(list(feed)) == 4
        assert "/dev/shm/torch" not in before + Path("/proc/self/maps").read_text()
