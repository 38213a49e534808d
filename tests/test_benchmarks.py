"""The GPU check runs seldom, so these keep its own steps in line with the package."""

from benchmarks import gpu_leads, translator_step
from benchmarks.marian import random_corpus
from vit.text.translation.config import TranslatorConfig
from vit.train.config import TrainConfig


def test_the_host_time_is_measured_with_and_without_ddp():
    found = gpu_leads.host_time()
    assert set(found) == {"graph", "plain", "ddp"} and min(found.values()) > 0


def test_both_translators_take_the_steps_asked_for():
    config = TranslatorConfig(width=16, depth=1, heads=2, vocabulary=30)
    train = TrainConfig(batch_size=256, micro_batch=256, precision="fp32", compile=False)
    given = config, random_corpus(None, config.vocabulary), train, 2
    assert len(translator_step.our_steps(*given)()) == 2
    assert len(translator_step.marian_steps(*given, tuned=False)()) == 2
