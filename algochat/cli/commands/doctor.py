"""The command that says what is wrong, and how to put it right."""

from dataclasses import dataclass

from algochat.cli.catalog import declarations
from algochat.cli.context import Common, Context
from algochat.cli.operation import Check, Checkup, Exit, Operation

_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red", "skip": "dim"}


@dataclass(frozen=True)
class Diagnosis:  # The outcome of every check.
    healthy: bool  # no check failed
    checks: list[Check]

    @property
    def exit_code(self) -> Exit:
        return Exit.OK if self.healthy else Exit.NO

    def show(self, context: Context) -> None:
        for check in self.checks:
            status = (f"{check.status:<5}", _STYLES[check.status])
            context.say(status, (f"{check.name:<12}", "bold"), check.detail)
            if check.fix:
                context.say((f"{'':<5}{'fix':<12}", "dim"), check.fix)


async def doctor(*, context: Common) -> Diagnosis:
    """Check the keys, files, node, clock, indexer, funds and models, and give a fix for each fault.

    It checks every agent of the home, or the one given with --as. It changes nothing, and exits
    with 5 if a check fails.
    """
    from algochat.cli.doctor_checks import DoctorChecks

    with context.progress("Checking"):
        checks = [check async for check in DoctorChecks(context).checks()]
        for declared in declarations():
            if isinstance(declared, Checkup):
                checks += await declared.run(context)
    return Diagnosis(all(check.status != "fail" for check in checks), checks)


OPERATIONS = (Operation("doctor", doctor),)
