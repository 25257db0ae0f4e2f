"""What the benchmark scripts share: captures to run on, and interleaved timing in CPU seconds."""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
# A command that takes longer than this is run once, not in every round.
SLOW_SECONDS = 20.0

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    """CPU seconds, user and system, of all threads; and the peak resident memory."""

    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Bench:
    """The program under test, a directory for captures, and one on tmpfs for output."""

    tapline: Path
    captures: Path
    output: Path
    rounds: int

    def generate(self, profile: str, packets: int | None = None, answers: bool = False) -> Path:
        """Generates a capture and, with `answers`, its expected records as `.json` beside it."""
        capture = self.captures / f"{profile}-{packets or 'full'}.pcap"
        if not capture.exists():
            size = ["--packets", str(packets)] if packets else []
            answer_flags = ["--answers", str(capture.with_suffix(".json")), "--keep-media"] if answers else []
            self.run([self.tapline, "generate", "--profile", profile, "--output", capture, *size, *answer_flags])
            self.warm(capture)
        return capture

    def warm(self, *files: Path) -> None:
        """Reads files into the page cache again, so that no tool pays for that or for how they were written."""
        self.run(["sync", *files])
        for file in files:
            with file.open("rb") as cached:
                os.posix_fadvise(cached.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self.run(["cat", *files, *files], stdout=os.devnull)

    def replay(self, *words: str | Path) -> list[str | Path]:
        """The command that the benchmarks time, without its files and output."""
        return [self.tapline, "replay", "--workers", "1", "--keep-media", "--records", "http,tls,quic", *words]

    def run(self, command: Command, stdout: str = "stdout") -> Cost:
        """Runs a command in the emptied output directory, and ends the script if it fails."""
        for old in self.output.iterdir():
            shutil.rmtree(old) if old.is_dir() else old.unlink()
        # Linux counts the parent's memory in a child's peak, so the small `time` program is its parent.
        timed = ["time", "--format=%M", "--output=peak", *command]
        with (self.output / stdout).open("wb") as out, (self.output / "stderr").open("wb") as errors:
            child = subprocess.Popen(timed, cwd=self.output, stdin=subprocess.DEVNULL, stdout=out, stderr=errors)
            _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            stderr_text = (self.output / "stderr").read_text(errors="replace")[-1000:]
            sys.exit(f"exit status {child.returncode} from {' '.join(map(str, command))}\n{stderr_text}")
        return Cost(usage.ru_utime + usage.ru_stime, 1024 * int((self.output / "peak").read_text()))

    def compare(self, commands: Mapping[str, Command]) -> dict[str, Cost]:
        """The median cost of each command. Runs are interleaved, so that background load affects all equally."""
        costs: dict[str, list[Cost]] = {name: [] for name in commands}
        for _ in range(self.rounds):
            for name, command in commands.items():
                costs[name].append(self.run(command))
        return {name: median(runs) for name, runs in costs.items()}


def median(runs: Sequence[Cost]) -> Cost:
    return Cost(statistics.median(run.seconds for run in runs), statistics.median_low(run.peak_bytes for run in runs))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    built = BENCH.parent / "target/release/tapline"
    parser.add_argument("--tapline", type=Path, default=built, help="the program (default: the release build)")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each command; the median counts (default: 5)")
    parser.add_argument("--scratch", type=Path, help="where to put several GB of captures (default: TMPDIR)")


@contextmanager
def prepare_bench(args: argparse.Namespace) -> Iterator[Bench]:
    if not args.tapline.is_file():
        sys.exit(f"{args.tapline} does not exist; run `cargo build --release`, or give --tapline")
    if args.rounds < 1:
        sys.exit("--rounds must be 1 or more")
    require("time")
    with tempfile.TemporaryDirectory(dir=args.scratch) as captures, tempfile.TemporaryDirectory(dir="/dev/shm") as out:
        yield Bench(args.tapline.resolve(), Path(captures).resolve(), Path(out), args.rounds)


@contextmanager
def pin_to_one_core() -> Iterator[None]:
    """Confines this process and its children to one CPU."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def require(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        sys.exit(f"cannot find {', '.join(missing)}; docs/benchmarks.md lists what to install")


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "unknown CPU")
    return f"{model}, {os.cpu_count()} CPUs"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints a Markdown table that also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in [header, ["-" * width for width in widths], *rows]:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
    print(flush=True)
