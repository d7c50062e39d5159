"""Runs the localnet for other processes to use."""

import sys
from dataclasses import dataclass
from typing import Literal

from algochat.cli.context import Common, Context
from algochat.cli.operation import Operation
from algochat.errors import BadInput


@dataclass(frozen=True)
class Stopped:
    network: str

    def show(self, context: Context) -> None:
        context.say("The localnet has stopped, and its chain is gone.")


async def run(
    *,
    consensus: Literal["v41", "v42"] = "v42",
    block_time: float = 0,
    free_ports: bool = False,
    context: Common,
) -> Stopped:
    """Run a localnet in the foreground, until interrupted. Its chain ends with it.

    Args:
        consensus: The version of Algorand's rules.
        block_time: Seconds between blocks. With 0, each submission makes one.
        free_ports: Take any free ports, and not AlgoKit's, which are the default network's.
    """
    import asyncio
    import signal

    from localnet import ALGOKIT_PORTS, Localnet, LocalnetError

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    ports = (0, 0, 0) if free_ports else ALGOKIT_PORTS
    try:
        async with Localnet(consensus=consensus, block_time=block_time, ports=ports) as net:
            urls = f"{net.algod_url},{net.indexer_url},{net.kmd_url}"
            print(
                f"Ready: --network {urls if free_ports else 'localnet'}",
                file=sys.stderr,
                flush=True,
            )
            await stop.wait()
    except LocalnetError as error:
        fix = (
            "Stop what is using it, or pass --free-ports"
            if error.code == "port_taken"
            else error.fix
        )
        raise BadInput(error.code, f"Cannot start the localnet: {error}", fix.rstrip(".")) from None
    return Stopped(urls)


OPERATIONS = (Operation("localnet run", run),)
