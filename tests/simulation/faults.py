"""How slow and how unreliable one run's machines are."""

from tailrace.dataflow.errors import RetryableError


class Faults:
    """Draws the latencies and failures of one simulation from its seed."""

    def __init__(self, random, clock, trace):
        self._random, self._clock, self._trace = random, clock, trace
        self.is_gentle = random.random() < 0.2
        """Things are late, but nothing breaks. So no attempt has a reason to fail."""
        self.is_punctual = False
        self.are_over = False
        self.felt_until = 0.0
        self._pace = random.choice([0.005, 0.02, 0.06])
        # Each run has its own mix, since a fault that is always there hides the others.
        self._rates = {
            "late": random.choice([0, 0.01, 0.04]),
            "stalling job": random.choice([0.05, 0.15, 0.3]),
            "stalling clean-up": random.choice([0.1, 0.8]),
            "stalling commit": random.choice([0, 0.15]),
        }
        for kind, rates in {
            "failed operation": [0, 0.003, 0.02],
            "lost answer": [0, 0.003, 0.02],
            "failed upload": [0, 0.1, 0.3],
            "lost message": [0, 0, 0.01],
            "repeated message": [0, 0.1],
        }.items():
            self._rates[kind] = 0 if self.is_gentle else random.choice(rates)

    def be_punctual(self):
        """Nothing is late or fails but by a fault, so that times can be checked."""
        self.is_punctual, self._pace = True, 0.005
        self._rates = dict.fromkeys(self._rates, 0)

    def strikes(self, kind):
        return not self.are_over and self._random.random() < self._rates[kind]

    def latency(self, fault="late"):
        return self.outage() if self.strikes(fault) else self._pace * self._random.random()

    def outage(self, longest=None):
        """How long something is held up."""
        longest = longest or self._random.choice([0.1, 0.5, 2, 10])
        seconds = 0 if self.are_over else longest * self._random.random()
        self.felt_until = max(self.felt_until, self._clock.now + seconds)
        return seconds

    def unreliably(self, label, operation):
        self.maybe_fail("failed operation", label)
        try:
            return operation()
        finally:
            self.maybe_fail("lost answer", label)

    def maybe_fail(self, kind, label):
        if self.strikes(kind):
            self._trace.reach(kind, label)
            raise RetryableError(f"A {kind}: {label}.")
