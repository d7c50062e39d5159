"""Runs the measurements, and prints them as a Markdown table."""

import argparse
import asyncio
import os
import statistics
import tempfile
from importlib import import_module
from pathlib import Path

from bench.harness import Row

TOPICS = sorted(
    path.stem
    for path in Path(__file__).parent.glob("*.py")
    if "\nasync def measure(" in path.read_text()
)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def line(row: Row) -> str:
    ratios, is_better = row.ratios, row.is_gain and statistics.median(row.ratios) > 1
    if row.is_gain and not is_better:  # "0.5 times better" would mislead
        ratios = [1 / ratio for ratio in ratios]
    ours, theirs, ratio = (figure(statistics.median(s)) for s in (row.ours, row.theirs, ratios))
    low, high = figure(min(ratios)), figure(max(ratios))
    spread = "" if low == high else f" ({low} to {high})"
    sense, bound = (
        "better" if is_better else "as much",
        row.at_least if row.is_gain else row.at_most,
    )
    target = "" if bound is None else f"{bound:g}: {'met' if row.met else '**missed**'}"
    return (
        f"| {row.work} | {ours} {row.unit} | {row.peer}: {theirs} "
        f"| {ratio}\N{MULTIPLICATION SIGN} {sense}{spread} | {target} |"
    )


async def run(topics: list[str], quick: bool) -> None:
    for topic in topics:
        print(f"\n## {topic.capitalize()}\n\n| Work | Ours | Beside | Ratio | Target |")
        print("| --- " * 5 + "|", flush=True)
        async for row in import_module(f"bench.{topic}").measure(quick):
            print(line(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of: {', '.join(TOPICS)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, for a first look")
    options = parser.parse_args()
    if unknown := set(options.topics) - set(TOPICS):
        parser.error(f"no topic is called {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as home:
        for name in [name for name in os.environ if name.startswith(("ALGOCHAT_", "ALGOD_"))]:
            del os.environ[name]  # never the user's own keys or network
        os.environ.update(ALGOCHAT_HOME=home, ALGOCHAT_LOCALNET_PORTS="0,0,0")
        asyncio.run(run(options.topics or TOPICS, options.quick))


main()
