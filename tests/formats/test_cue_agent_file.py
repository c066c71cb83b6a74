"""Cue agents as each format wrote them. Never write them again: migrate.

version_1/cue_agent.npz had 100 trials in which steps 40 to 45 paid. The others had 1,000 trials of
the task in their name. The one in version_2 was saved three steps into a trial.
"""

from pathlib import Path

import numpy as np
import pytest

from benchmarks import cue_tasks
from rtclock.models.agents.cue_agent import CueAgent

FILES = Path(__file__).parent


def test_a_saved_cue_agent_acts_when_it_did():
    agent = CueAgent.load(FILES / "version_1" / "cue_agent.npz")
    assert agent.windows == [(((0,), ()), 1, 39.0, False, 81 / 82, 82)]
    actions = [agent.start([1, 0])] + [agent.step(0, [step < 3, 0]) for step in range(1, 60)]
    assert sum(actions) == sum(actions[40:46]) == 1


@pytest.mark.parametrize("name", ["scale", "compare", "told"])
def test_format_1_keeps_its_scaled_times_comparisons_and_situations(name):
    agent = CueAgent.load(FILES / "version_1" / f"cue_agent_{name}.npz")
    task = getattr(cue_tasks, name)(np.random.default_rng(1))
    for agent.frozen, least in ((True, 0.95), (False, 0.85)):
        assert cue_tasks.play(agent, task, 300).mean() >= least


def test_format_2_carries_on_in_mid_trial():
    agent = CueAgent.load(FILES / "version_2" / "cue_agent_scale.npz")
    actions = [agent.step(0, [step < 20]) for step in range(4, 100)]
    assert sum(actions) == sum(actions[54 - 4 : 66 - 4]) == 1
