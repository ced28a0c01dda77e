"""How often `doctor` fails a sound reader, and a faulty one, against dcgm-exporter on simulated hours."""

import sys
from collections import Counter

from tests.testbed.dcgm_hours import FAULTS, WORK, judged_hour, outcome_of

_SOUND_HOURS, _FAULTY_HOURS = 1000, 100


def _row(work: str, profiling: bool, scale: float) -> str:
    def outcomes(fault: str, hours: int) -> Counter[str]:
        return Counter(outcome_of(judged_hour(work, fault, seed, profiling)) for seed in range(int(hours * scale)))

    sound = outcomes("none", _SOUND_HOURS)
    faulty = (outcomes(fault, _FAULTY_HOURS) for fault in FAULTS if fault != "none")
    cells = [sound["failed"], sound["not compared"], *(f"{each['failed'] / each.total():.0%}" for each in faulty)]
    return f"| {work} | {'yes' if profiling else 'no'} | {' | '.join(map(str, cells))} |"


def main(scale: float) -> None:
    columns = [
        "Work",
        "Profiling",
        "False alarms",
        "Not compared",
        *(each[0].upper() + each[1:] for each in list(FAULTS)[1:]),
    ]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for work in WORK:
        for profiling in (False, True):
            print(_row(work, profiling, scale), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1.0)
