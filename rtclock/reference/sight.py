"""What counts as free space under the setting `strict`. Times are in slots."""

import math
from collections.abc import Sequence
from itertools import groupby

Sector = tuple[int, Sequence[float]]  # Its first beam, and its ranges.


def _is_return(range_m: float) -> bool:
    return 0 < range_m < math.inf


class Sight:
    """Keeps what each beam said and when, and works the rest out afresh."""

    def __init__(self, angles_rad: Sequence[float], open_space: bool) -> None:
        self.angles_rad, self.open_space = list(angles_rad), open_space
        self.spacing_deg = math.degrees(abs(angles_rad[1] - angles_rad[0]))
        self.circular = self.spacing_deg * (len(angles_rad) + 0.5) >= 360
        self.said = [(-math.inf, 0.0)] * len(angles_rad)  # (when, what)
        self.returned = [(-math.inf, math.inf)] * len(angles_rad)
        self.scans = [-math.inf] * 3
        self.turns: list[Sequence[float]] = []
        self.sectors_at = self.too_old = -math.inf
        self.changed = self.blind = False

    def look(
        self,
        now: int,
        elapsed: int,
        hole_limit: float,
        scan_m: Sequence[float] | None,
        sectors: Sequence[Sector],
    ) -> None:
        self.changed, came = False, now - elapsed + 1
        if scan_m is not None:
            self.scans.append(now)
        self.too_old = max(self.too_old, self.scans[-3], now - int(hole_limit) - 1)
        for first, ranges_m in sectors:
            self.sectors_at = now
            for beam, range_m in enumerate(ranges_m, first):
                self._hear(beam % len(self.said), range_m, came)
        if scan_m is not None:
            returns = [b for b, each in enumerate(scan_m) if each != 0 and each < math.inf]
            ahead = [b for b in returns if math.cos(self.angles_rad[b]) > 0]
            judged = ahead if len(ahead) >= 8 else returns
            new = [b for b in judged if all(scan_m[b] != turn[b] for turn in self.turns[-3:])]
            self.blind, self.changed = not returns, len(new) > 0.05 * len(judged)
            self.turns.append(scan_m)
            turn_began = self.scans[-2] + 1
            for beam, range_m in enumerate(scan_m):
                if self.sectors_at <= self.scans[-2]:
                    self._hear(beam, range_m, came)
                elif self.said[beam][0] <= self.too_old < turn_began:
                    self._hear(beam, range_m, turn_began)

    def _hear(self, beam: int, range_m: float, when: float) -> None:
        if math.isnan(range_m):
            return
        range_m = 0.001 if range_m < 0 else range_m
        self.said[beam] = when, range_m
        if _is_return(range_m):
            self.returned[beam] = when, range_m

    def scan_m(self) -> list[float]:
        scan_m = []
        for (when, range_m), (returned_at, return_m) in zip(self.said, self.returned, strict=True):
            if when <= self.too_old:
                range_m = 0.0
            elif range_m == math.inf and (returned_at > self.too_old or return_m <= 0.35):
                range_m = return_m
            scan_m.append(range_m)
        return scan_m

    def weighed_m(self) -> list[float]:
        """With each run of beams that have no return judged by its width."""
        ranges_m, count = self.scan_m(), len(self.said)
        for kind in (0.0, math.inf):
            others = [beam for beam in range(count) if ranges_m[beam] != kind]
            start = others[0] if self.circular and others else 0
            order = [(start + step) % count for step in range(count)]
            runs = groupby(order, [each == kind for each in ranges_m].__getitem__)
            for run in [list(group) for is_kind, group in runs if is_kind]:
                sides = (b for b in (run[0] - 1, run[-1] + 1) if self.circular or 0 <= b < count)
                beside_m = min((ranges_m[beam % count] for beam in sides), default=math.inf)
                width_deg = round(len(run) * self.spacing_deg, 2)
                for beam in run:
                    if width_deg > 20 and not self.open_space:
                        ranges_m[beam] = 0.0
                    elif width_deg <= 3 or len(run) == 1:
                        ranges_m[beam] = beside_m
        return ranges_m

    def sector_m(self, from_rad: float, to_rad: float) -> list[float]:
        width_rad = (to_rad - from_rad) % math.tau
        beams = zip(self.angles_rad, self.weighed_m(), strict=True)
        return [range_m for angle, range_m in beams if (angle - from_rad) % math.tau <= width_rad]

    def nearest(self, from_rad: float, to_rad: float) -> float:
        ranges_m = self.sector_m(from_rad, to_rad)
        covered = (len(ranges_m) + 2) * self.spacing_deg >= math.degrees(to_rad - from_rad) % 360
        return min(ranges_m, default=0.0) if covered else 0.0

    def clearance(self, width_m: float) -> float:
        """For a sensor that faces ahead."""
        free_m = math.inf
        for angle, range_m in zip(self.angles_rad, self.weighed_m(), strict=True):
            away_deg = abs(math.degrees(math.remainder(angle, math.tau)))
            if range_m == 0 and away_deg < 45:
                return 0.0
            if range_m and away_deg < 90 and range_m * abs(math.sin(angle)) <= width_m / 2:
                free_m = min(free_m, range_m * math.cos(angle))
        return free_m
