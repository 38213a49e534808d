from pathlib import Path

import torch

from vit.data.dataset import Batch, Indices
from vit.data.loader import Loader


class Growing:
    """Later batches outgrow the room that was judged from the first."""

    def load(self, indices):
        samples = torch.from_numpy(indices.samples)
        wide = samples[:, None].repeat(1, 1 + int(samples[0]))
        return Batch({"samples": samples.byte(), "wide": wide.T.float().T}, {})


def test_batches_arrive_whole_and_in_order_and_outlast_their_slots():
    index_batches = [Indices.of(range(start, start + 3)) for start in range(60)]
    with Loader(Growing(), index_batches, torch.device("cpu"), workers=3) as loader:
        batches = list(loader)
    torch.testing.assert_close(
        batches, [Growing().load(indices).tensors for indices in index_batches]
    )


def test_large_orders_and_large_replies_do_not_block_each_other():
    index_batches = [Indices.of([0, 0]), *5 * [Indices.of(30_000 * [9])]]
    with Loader(Growing(), index_batches, torch.device("cpu"), workers=1) as loader:
        assert [len(batch["wide"]) for batch in loader] == list(map(len, index_batches))


def test_batches_need_no_room_in_dev_shm():
    with Loader(Growing(), 4 * [Indices.of([1, 2])], torch.device("cpu"), workers=2) as loader:
        address = next(loader._batches).tensors["wide"].data_ptr()
        mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = {range(*(int(end, 16) for end in span.split("-"))): rest for span, *rest in mappings}
    (mapping,) = (rest for span, rest in spans.items() if address in span)
    assert mapping[0] == "rw-s" and mapping[4] == "/dev/zero"  # shared, and anonymous


def test_a_batch_may_have_any_structure():
    class Nested:
        def load(self, indices):
            return Batch([torch.tensor(len(indices)), {"names": ["a"], "x": torch.zeros(0, 2)}], {})

    with Loader(Nested(), [Indices.of([1, 2])], torch.device("cpu"), workers=1) as loader:
        count, rest = next(loader)
    assert (count, rest["names"], rest["x"].shape) == (2, ["a"], (0, 2))
