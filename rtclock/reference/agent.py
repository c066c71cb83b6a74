"""The temporal discrimination agent and its task, from the tones' ages."""

from collections.abc import Callable, Sequence

from rtclock.reference.td import Floats, QLearning

INIT, TONE, INTERVAL, SECOND_TONE = range(4)
START, WAIT, SHORT, LONG = ACTIONS = range(4)


class Agent:
    """`features` maps the tones' ages to a vector. End or abort an episode on `learner`."""

    def __init__(
        self, learner: QLearning, features: Callable[[list[float | None]], Floats]
    ) -> None:
        self.learner, self.features = learner, features
        self.ages: list[float | None] = [None, None]

    def start(self, allowed: Sequence[int] = ACTIONS) -> int:
        return self.step(0.0, INIT, allowed=allowed)

    def step(
        self,
        reward: float,
        state: int,
        perceived_steps: float | None = None,
        elapsed: int = 1,
        allowed: Sequence[int] = ACTIONS,
    ) -> int:
        self.ages = [None if age is None or state == INIT else age + elapsed for age in self.ages]
        if state == TONE and perceived_steps is None:
            self.ages[0] = 0
        elif state == TONE:
            self.ages, state = [perceived_steps, 0], SECOND_TONE
        if len(self.learner.weights) == 1:  # Shared weights need the second tone's features.
            return self.learner.step(reward, 0, self.features(self.ages), allowed, elapsed)
        return self.learner.step(reward, state, self.features(self.ages[:1]), allowed, elapsed)


def draw_trial(
    intervals_s: Sequence[float],
    probes_s: Sequence[float],
    probe_probability: float,
    draw: Callable[[], float],
) -> tuple[float, bool]:
    is_probe = draw() < probe_probability
    choices = probes_s if is_probe and probes_s else intervals_s
    return choices[int(draw() * len(choices))], is_probe


def judge(
    interval_s: float,
    is_probe: bool,
    action: int,
    boundary_s: float,
    reward_probability: float,
    draw: Callable[[], float],
) -> tuple[bool, float]:
    correct = action == (SHORT if interval_s <= boundary_s else LONG)
    paid = draw() < reward_probability
    return correct, float(correct and paid and not is_probe)
