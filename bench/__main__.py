"""Runs the measurements, and prints them as Markdown tables."""

import argparse
import asyncio
import os
import statistics
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from algochat import AlgoChatError
from bench.harness import Finding, LeftOut, Remark, Row, Wait
from bench.networks import Setup, describe
from tests.soak.nodes import free_network

TOPICS = sorted(
    path.stem
    for path in Path(__file__).parent.glob("*.py")
    if "\nasync def measure(" in path.read_text()
)
COLUMNS = {
    Row: ("Work", "Ours", "Beside", "Ratio", "Target"),
    Wait: ("Wait", "Seconds", "Blocks"),
}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def with_range(samples: Sequence[float], unit: str = "") -> str:
    low, high = figure(min(samples)), figure(max(samples))
    spread = "" if low == high else f" ({low} to {high})"
    return f"{figure(statistics.median(samples))}{unit}{spread}"


def comparison(row: Row) -> str:
    ratios, is_better = row.ratios, row.is_gain and statistics.median(row.ratios) > 1
    if row.is_gain and not is_better:  # "0.5 times better" would mislead
        ratios = [1 / ratio for ratio in ratios]
    medians = map(statistics.median, (row.ours, row.theirs))
    ours, theirs = (figure(1 / median if row.is_rate else median) for median in medians)
    sense = "better" if is_better else "as long" if row.is_rate else "as much"
    ratio = with_range(ratios, f"\N{MULTIPLICATION SIGN} {sense}")
    bound = row.at_least if row.is_gain else row.at_most
    target = "" if bound is None else f"{bound:g}: {'met' if row.met else '**missed**'}"
    return f"| {row.work} | {ours} {row.unit} | {row.peer}: {theirs} | {ratio} | {target} |"


def line(finding: Finding) -> str:
    match finding:
        case Wait(work, seconds, blocks):
            return f"| {work} | {with_range(seconds)} | {with_range(blocks)} |"
        case LeftOut(work, why):
            return f"- Left out: {work}, since {why}."
        case Remark(text):
            return text
    return comparison(finding)


async def run(topics: list[str], quick: bool, network: str | None) -> None:
    setup = Setup(quick, await describe(await free_network(network)) if network else None)
    print(f"The network is {setup.given or 'a new localnet of ours for each measurement'}.")
    for topic in topics:
        print(f"\n## {topic.capitalize()}", flush=True)
        last_kind = None
        async for finding in import_module(f"bench.{topic}").measure(setup):
            if (kind := type(finding)) is not last_kind:
                print()
                if columns := COLUMNS.get(kind):
                    print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
            print(line(finding), flush=True)
            last_kind = kind


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of: {', '.join(TOPICS)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, for a first look")
    parser.add_argument(
        "--network",
        help="ALGOD_URL,INDEXER_URL,KMD_URL[,token=TOKEN] of a private network to measure on",
    )
    options = parser.parse_args()
    if unknown := set(options.topics) - set(TOPICS):
        parser.error(f"no topic is called {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as home:
        for name in [name for name in os.environ if name.startswith(("ALGOCHAT_", "ALGOD_"))]:
            del os.environ[name]  # never the user's own keys or network
        os.environ.update(ALGOCHAT_HOME=home, ALGOCHAT_LOCALNET_PORTS="0,0,0")
        try:
            asyncio.run(run(options.topics or TOPICS, options.quick, options.network))
        except AlgoChatError as error:
            parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
