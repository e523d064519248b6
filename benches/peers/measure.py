"""Times commands, and prints medians with their ratios to a peer."""

import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float
    megabytes: float


Contender = Callable[[int], Sample]
"""Does the work once, given the round's number."""


def run(command: Sequence[str], *, discard: bool = False) -> tuple[Sample, str]:
    """Runs a command to its end. Returns what it cost, and what it said."""
    with tempfile.NamedTemporaryFile("r") as usage:
        # A child of this process would start with our own peak memory; a child of time(1) does not.
        timed = ["time", "--format", "%U %S %M", "--output", usage.name, *command]
        stdout = subprocess.DEVNULL if discard else subprocess.PIPE
        started = time.monotonic()
        done = subprocess.run(timed, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)
        seconds = time.monotonic() - started
        if done.returncode != 0:
            raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
        user, system, kilobytes = map(float, usage.read().split())
    return Sample(seconds, user + system, kilobytes / 1024), (done.stdout or "") + done.stderr


def counted(command: Sequence[str], pattern: str, events: int, *, discard: bool = False) -> Sample:
    """Runs a command that says, in the group of `pattern`, how many events it handled."""
    sample, said = run(command, discard=discard)
    expect(sum(int(count) for count in re.findall(pattern, said, re.MULTILINE)), events, command[0])
    return sample


def expect(found: int, events: int, who: str) -> None:
    if found != events:
        raise SystemExit(f"{who} handled {found} events, not {events}")


def compare(title: str, contenders: Mapping[str, Contender], rounds: int) -> None:
    """Runs the contenders in turn, `rounds` times over. Ratios are to the first."""
    samples: dict[str, list[Sample]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name, contender in contenders.items():
            samples[name].append(contender(number))

    print(f"\n| {title} | Wall, s | Ratio | Client CPU, s | Peak memory, MB |\n|---|--:|--:|--:|--:|")
    peer = statistics.median(sample.seconds for sample in next(iter(samples.values())))
    for name, taken in samples.items():
        seconds = statistics.median(sample.seconds for sample in taken)
        cpu = statistics.median(sample.cpu_seconds for sample in taken)
        memory = statistics.median(sample.megabytes for sample in taken)
        print(f"| {name} | {seconds:.2f} | {seconds / peer:.2f} | {cpu:.2f} | {memory:.0f} |", flush=True)
