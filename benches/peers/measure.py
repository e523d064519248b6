"""Times commands, and prints medians with their ratios to a peer."""

import os
import re
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float
    megabytes: float
    machine_seconds: float
    """The CPU time of all processes, the servers' included."""


Contender = Callable[[int], Sample]
"""Does the work once, given the round's number."""


def machine_time() -> float:
    user, nice, system, _idle, _disk, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def run(command: Sequence[str], *, discard: bool = False) -> tuple[Sample, str]:
    """Runs a command to its end. Returns what it cost, and what it said."""
    with tempfile.NamedTemporaryFile("r") as usage:
        # A child of this process would start with our own peak memory; a child of time(1) does not.
        timed = ["time", "--format", "%U %S %M", "--output", usage.name, *command]
        stdout = subprocess.DEVNULL if discard else subprocess.PIPE
        busy, started = machine_time(), time.monotonic()
        done = subprocess.run(timed, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)
        busy, seconds = machine_time() - busy, time.monotonic() - started
        if done.returncode != 0:
            raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
        user, system, kilobytes = map(float, usage.read().split())
    return Sample(seconds, user + system, kilobytes / 1024, busy), (done.stdout or "") + done.stderr


def counted(command: Sequence[str], pattern: str, events: int, *, discard: bool = False) -> Sample:
    """Runs a command that says, in the group of `pattern`, how many events it handled."""
    sample, said = run(command, discard=discard)
    expect(sum(int(count) for count in re.findall(pattern, said, re.MULTILINE)), events, command[0])
    return sample


def watched(command: Sequence[str], last_words: bytes) -> Sample:
    """Runs a command that would not end by itself, until it prints these."""
    before, busy, started = resource.getrusage(resource.RUSAGE_CHILDREN), machine_time(), time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as client:
        tail = b""
        while last_words not in tail:
            # Gathering spares the client a wake-up of ours for each line.
            time.sleep(0.001)
            piece = os.read(client.stdout.fileno(), 1 << 20) if client.stdout else b""
            if not piece:
                raise SystemExit(f"{command[0]} ended early:\n{tail.decode(errors='replace')}")
            tail = tail[-2000:] + piece
        busy, seconds = machine_time() - busy, time.monotonic() - started
        status = Path(f"/proc/{client.pid}/status").read_text()
        client.kill()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Sample(seconds, cpu, int(status.split("VmHWM:")[1].split()[0]) / 1024, busy)


def expect(found: int, events: int, who: str) -> None:
    if found != events:
        raise SystemExit(f"{who} handled {found} events, not {events}")


def compare(title: str, contenders: Mapping[str, Contender], rounds: int) -> dict[str, list[Sample]]:
    """Runs the contenders in turn, `rounds` times over. Ratios are to the first."""
    samples: dict[str, list[Sample]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name, contender in contenders.items():
            samples[name].append(contender(number))

    print(f"\n| {title} | Wall, s | Ratio | Client CPU, s | Peak memory, MB | All CPU, s |")
    print("|---|--:|--:|--:|--:|--:|")
    peer = next(iter(samples.values()))
    for name, taken in samples.items():
        seconds = statistics.median(sample.seconds for sample in taken)
        cpu = statistics.median(sample.cpu_seconds for sample in taken)
        memory = statistics.median(sample.megabytes for sample in taken)
        busy = statistics.median(sample.machine_seconds for sample in taken)
        share = "" if taken is peer else ratio(taken, peer)
        print(f"| {name} | {seconds:.2f} | {share} | {cpu:.2f} | {memory:.0f} | {busy:.2f} |", flush=True)
    return samples


def ratio(taken: Sequence[Sample], peer: Sequence[Sample]) -> str:
    """The median and the range of the rounds' ratios."""
    ratios = [ours.seconds / theirs.seconds for ours, theirs in zip(taken, peer, strict=True)]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{statistics.median(ratios):.2f}{spread}"
