"""What the built-in tasks send over a link. The tick's reference covers the other commands."""

import numpy as np
import pytest

import rtclock
from rtclock.engine.estimator import serve_estimates
from rtclock.events import Channel, Command
from rtclock.feed import ScanFeed
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.timed.paced import PacedHarness, run_slot
from rtclock.runtime.timed.worker import Worker
from tests.runtime.fakes import FakeLink


def sent_in_a_minute(model, task):
    engine = rtclock.Engine(
        model,
        tick_s=0.05,
        motion=False,
        discrimination=rtclock.DiscriminationTask(),
        fixed_interval=rtclock.FixedIntervalTask(),
    )
    robot, feed, link = rtclock.SimulatedRobot(), ScanFeed(model.angles_rad), FakeLink()
    engine.lend(link, feed.angles_rad, None)
    harness = PacedHarness(engine, LoopSettings(task=task), feed, link, None)
    estimating = Worker("estimating", serve_estimates)
    estimating.start(harness.estimator.block.address)
    estimating.stop()  # From here on it works only when it is called.
    for slot in range(1210):
        if slot % 2 == 0:
            feed.write(0, robot.scan())
        run_slot(harness.block, slot * 50_000_000, lambda slot=slot: slot * 50_000_000)
        estimating.work_now()
    return link.received(), engine.block["out"]


@pytest.mark.parametrize("task", ["discrimination", "fixed-interval", "both", None])
def test_the_named_tasks_tones_actions_and_rewards_go_out_and_no_others(sim_model, task):
    commands, out = sent_in_a_minute(sim_model, task)

    def sent(kind, channel):
        return commands[(commands["kind"] == kind) & (commands["channel"] == channel)]

    trials, acts = (task in (each, "both") for each in ("discrimination", "fixed-interval"))
    assert out["correct"] > 2 < out["rewarded_acts"]
    assert len(sent(Command.REWARD, Channel.DISCRIMINATION)) == trials * out["correct"]
    assert len(sent(Command.REWARD, Channel.FIXED_INTERVAL)) == acts * out["rewarded_acts"]
    assert len(sent(Command.ACTION, Channel.FIXED_INTERVAL)) == acts * out["acts"]
    tones = sent(Command.TONE, Channel.DISCRIMINATION)["number"]
    assert (len(tones) >= 2 * out["episodes"]) == trials
    assert (tones == 1 + np.arange(len(tones)) % 2).all()
