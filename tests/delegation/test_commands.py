import asyncio
import base64
import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from algosdk import account, util

from algochat import Rule, verify_grant
from tests.cli.shell import piped, typed
from tests.delegation.chains import LEAD, NARROW, WIDE, forge, link
from tests.delegation.team import Pay, Team, code, pending
from tests.support import MAINNET, Relay

EXAMPLE = Path(__file__).parents[2] / "examples/delegation/run.sh"


@pytest.fixture
async def team(start, network, tmp_path, monkeypatch):
    """Its agents run in the test, on the home that the commands use."""
    monkeypatch.setenv("ALGOCHAT_HOME", str(tmp_path / "home"))
    urls = f"{network.algod_url},{network.indexer_url},{network.kmd_url}"
    monkeypatch.setenv("ALGOCHAT_NETWORK", urls)
    return Team(network, *[await start(name) for name in ("human", "lead", "coder", "worker")])


async def run(line, *more):
    return await piped(*line.split(), *more, "--json")


async def test_a_key_that_is_never_here_issues_approves_and_revokes(team):
    key, person = account.generate_account()

    async def signed_elsewhere(line):
        draft = (await run(f"{line} --unsigned")).json
        assert draft["signer"] == person
        return draft["draft"], util.sign_bytes(draft["text"].encode(), key)

    await run(f"trust add {person} edit:auth --as worker")
    draft, signature = await signed_elsewhere(f"grant issue coder edit:auth --by {person}")
    wrong = util.sign_bytes(b"something else", key)
    assert (await run(f"grant issue --draft {draft} --signature {wrong}")).code == "bad_signature"
    late_limit = await run(f"grant issue --draft {draft} --signature {signature} --uses 1")
    assert late_limit.code == "usage"
    grant = (await run(f"grant issue --draft {draft} --signature {signature}")).json["grant"]

    team.worker.set_policy([Rule(scope="edit", action="review", approvers=[person])])
    request = await pending(team.edit(grant, wait_for_approval=False))
    [waiting] = (await run("approve --as coder")).json["waiting"]
    line = f"approve {waiting['id']} --as coder --by {person}"
    assert (await run(line)).code == "no_key"
    _, signature = await signed_elsewhere(line)
    denial = await run(f"{line.replace('approve', 'deny')} --signature {signature}")
    assert denial.code == "bad_signature"
    await run(f"{line} --signature {signature}")
    answer = await run(f"task wait {request} --as coder")
    assert answer.json["result"] == {"edited": "auth/login.py"}

    line = f"grant revoke {grant} --as lead --by {person}"
    _, signature = await signed_elsewhere(line)
    await run(f"{line} --signature {signature}")
    assert await code(team.edit(grant)) == "revoked"
    inspected = await run(f"grant inspect {grant} --online --as lead")
    assert (inspected.status, inspected.json["revoked"]) == (5, True)


async def test_an_agent_with_a_shell_cannot_sign_as_the_person(team):
    secret = "correct horse battery"
    await typed(
        "init", "ada", "--person", answers=[("New passphrase", secret), ("Once more", secret)]
    )
    ada = (await run("whoami --as ada")).json["address"]
    team.worker.set_policy([Rule(scope="edit", action="review", approvers=[ada])])
    request = await pending(team.edit(wait_for_approval=False))
    [review] = await team.worker.reviews()
    for line in (
        f"approve {review.id} --as ada",
        f"approve {review.id} --as worker --by ada",
        "grant issue coder push:main --as ada",
    ):
        assert (await run(line)).code == "person_needed"
    assert (await run(f"approve {review.id} --as worker")).code == "not_approver"
    assert team.ran == []
    answers = [("[y/N]", "y"), ("assphrase", secret)]
    shown = await typed("approve", review.id, "--as", "worker", "--by", "ada", answers=answers)
    assert '"path": "auth/login.py"' in shown.out.partition("[y/N]")[0]
    assert await team.coder.wait(request)


async def test_issuing_needs_no_node(team, network):
    async with Relay(network) as relay:  # an address at which nothing listens any more
        dead = f"{relay.algod_url},{relay.indexer_url}"
    other = base64.b64encode(b"\x09" * 32).decode()
    for options, genesis_hash in [
        ("--network mainnet", MAINNET[1]),
        (f"--network {dead} --genesis {other}", b"\x09" * 32),
        (f"--network {dead} --parent {team.wide}", team.wide.genesis_hash),
        (f"--network {dead}", team.wide.genesis_hash),
    ]:
        printed = await piped(*f"grant issue coder open-pr --as lead {options}".split())
        verify_grant(printed.out, ["open-pr"], at=datetime.now(UTC), genesis_hash=genesis_hash)


async def test_inspect_says_what_a_grant_allows_and_what_is_wrong_with_it(team):
    limits = "--uses 3 --audience worker --approver human --approver lead --quorum 2 --hops 0"
    grant = (await run(f"grant issue coder pay --as human {limits}", "--amount", "2 ALGO")).json
    words = (await piped("grant", "inspect", stdin=grant["grant"])).out
    for phrase in (
        "1. human lets coder ask for pay",
        "only at worker",
        "3 times in all",
        "spending up to 2 ALGO in all",
        "with the approval of 2 of human, lead",
        "not to pass it on",
    ):
        assert phrase in words
    widened = await piped("grant", "inspect", forge(WIDE, LEAD, link(scopes=("push:main",))))
    assert widened.status == 5
    assert "It allows nothing: Link 2 adds push:main" in widened.out
    assert (await run(f"grant inspect {str(NARROW)[:-5]}")).code == "bad_grant"


async def test_an_earlier_link_can_be_revoked_and_a_refusal_explains_itself(team):
    await run(f"grant revoke {team.narrow} --link 1 --as human")
    ask = f"ask worker edit --as coder --grant {team.narrow}"
    refused = await run(ask, '{"path": "auth/login.py"}')
    assert (refused.status, refused.code, refused.json["error"]["link"]) == (3, "revoked", 1)
    assert (await run(ask, "{'path': 1}")).code == "bad_arguments"


async def test_an_answer_with_no_id_is_a_mistake(team):
    assert (await run("approve --signature AAAA --as human")).code == "usage"


async def test_an_export_is_verified_with_no_node_and_no_key(team, tmp_path, monkeypatch):
    await team.edit()
    path = tmp_path / "record"
    await run(f"audit export {path} --as worker")
    assert (await run(f"audit export {path} --as worker")).code == "bad_file"
    monkeypatch.setenv("ALGOCHAT_HOME", str(tmp_path / "elsewhere"))
    lines = path.read_text().splitlines()
    path.write_bytes("\r\n".join([*lines, "", ""]).encode("utf-8-sig"))
    assert (await run(f"audit verify {path} --receiver {team.worker.address}")).json[
        "receipts"
    ] == 2
    assert (await run(f"audit verify {path} --receiver {team.lead.address}")).status == 5
    path.write_text("\n".join(lines[:-1]))
    assert "cut short" in (await run(f"audit verify {path}")).json["fault"]


# Stands for `algochat` on the PATH, and has the test fork each command, which saves its imports.
FORWARDER = """\
#!{python} -IS
import json, os, socket, sys
with socket.create_connection(("127.0.0.1", {port})) as test:
    test.sendall(json.dumps([sys.argv[1:], sys.stdin.read(), dict(os.environ)]).encode() + b"\\n")
    status, out, err = json.load(test.makefile())
print(out, end=""), print(err, end="", file=sys.stderr), sys.exit(status)
"""


async def test_the_example_runs_as_separate_processes(network, tmp_path):
    async def fork(reader, writer):
        arguments, stdin, variables = json.loads(await reader.readline())
        writer.write(json.dumps(await piped(*arguments, stdin=stdin, **variables)).encode())
        writer.close()

    folders = (tmp_path, Path(sys.executable).parent, os.environ["PATH"])
    environment = os.environ | {
        "PATH": os.pathsep.join(map(str, folders)),
        "ALGOCHAT_NETWORK": f"{network.algod_url},{network.indexer_url},{network.kmd_url}",
    }
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    async with await asyncio.start_server(fork, "127.0.0.1", 0, limit=1 << 22) as server:
        port = server.sockets[0].getsockname()[1]
        (tmp_path / "algochat").write_text(FORWARDER.format(python=sys.executable, port=port))
        (tmp_path / "algochat").chmod(0o700)
        example = await asyncio.create_subprocess_exec(EXAMPLE, env=environment, **pipes)
        out = (await example.communicate())[0].decode()
    assert example.returncode == 0, out
    assert out.endswith(
        "ada\n"
        "└─ lead [edit:auth, push:main]\n"
        "   └─ coder [edit:auth/login.py, push:main]\n"
        "      ├─ edit edit:auth/login.py: done\n"
        "      ├─ edit edit:billing.py: refused (out_of_scope)\n"
        "      ├─ push push:main: done, approved by ada\n"
        "      └─ edit edit:auth/login.py: refused (revoked)\n"
    )


async def test_policy_show_gives_each_policy_in_force_with_its_tasks_and_label(team, start):
    def block(agent, scope, **options):
        agent.set_policy([Rule(scope=scope, action="block")], **options)

    block(team.worker, "edit:old")
    owner, payer = await start("worker"), await start("worker")
    block(owner, "replaced")
    block(owner, "push")
    block(owner, "deploy", label="owner")
    payer.add_task("pay", Pay, scope="pay")
    block(payer, "pay")
    shown = (await run("policy show --as worker")).json["policies"]
    assert [(p["tasks"], p["label"], [r["scope"] for r in p["rules"]]) for p in shown] == [
        (["edit"], None, ["edit:old"]),
        ([], None, ["push"]),
        ([], "owner", ["deploy"]),
        (["pay"], None, ["pay"]),
    ]
    printed = (await typed("policy", "show", "--as", "worker")).out
    assert "For the whole home (label: owner)" in printed
