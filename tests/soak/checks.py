"""Holds the agents' logs and the ledger against the soak's plan.

A message's key is its kind, its sender and its number. A payment has the number of its invoice.
The checks go by content, since a send whose validity window passes is signed again under a new id.
"""

from collections import Counter

from algosdk.v2client.algod import AlgodClient
from algosdk.v2client.indexer import IndexerClient

LOSSES = ("restore", "backup")


def wanted(plan, number):
    """The keys of all that an agent's handler should be given."""
    mail = {
        (item.kind, item.sender, item.number)
        for item in plan.items
        if item.receiver == number and item.kind != "task"
    }
    return mail | {
        ("payment", item.receiver, item.number)
        for item in plan.items
        if item.sender == number and item.kind == "invoice"
    }


def received(plan, number):
    return {tuple(entry["key"]) for entry in plan.log(number, "got")}


def paid_by(plan, payer):
    """The keys of the invoices whose senders have had this agent's payment."""
    return {
        ("invoice", sender, number)
        for sender in range(plan.senders)
        for kind, source, number in received(plan, sender)
        if (kind, source) == ("payment", payer)
    }


def unfinished(plan):
    """What has yet to happen, by agent."""
    left = {}
    for number in plan.everyone:
        waiting = wanted(plan, number) - received(plan, number)
        answered = {entry["number"] for entry in plan.log(number, "answered")}
        waiting |= {
            ("task", item.receiver, item.number)
            for item in plan.items
            if (item.kind, item.sender) == ("task", number) and item.number not in answered
        }
        events = plan.log(number, "caught up", *LOSSES)
        if not events or events[-1]["event"] in LOSSES:
            waiting.add(("catch up",))
        if waiting:
            left[number] = sorted(waiting)
    return left


def check_deliveries(name, entries):
    """Each sender's messages come once and in order, but for what `redelivered` may excuse.

    It excuses a repeat of each sender's message in hand at a kill. After the loss of a home, it
    also excuses one repeat of each message that had no answer.
    """
    seen, answered = {}, set()
    latest, highest = Counter(), Counter()  # the order reached in this home, and in any
    may_be_in_hand = False  # of a sender that this home has not yet got anything from
    for entry in entries:
        if entry["event"] in LOSSES:
            latest, answered = Counter(), set(map(tuple, entry["answered"]))
            may_be_in_hand = entry["event"] == "backup"  # the copy was taken after a kill
            continue
        key, order = tuple(entry["key"]), entry["order"]
        sender = key[1]
        if may_be_in_hand and sender not in latest:
            answered.discard(key)
        assert key not in answered, f"{name} got {key} after an earlier home had answered it"
        if key in seen:
            assert entry["redelivered"], f"{name} got {key} twice"
            assert order == seen[key], f"{name} was sent {key} twice"
            assert order >= latest[sender], f"{name} got {key} again after a later message"
        else:
            assert order > highest[sender], f"{name} got {key} out of order"
            highest[sender] = order
        seen[key] = latest[sender] = order


def check_logs(plan):
    runs = {}
    for number in plan.everyone:
        for entry in plan.log(number, "ran"):
            assert entry["request"] not in runs, f"{number} ran {entry} twice"
            runs[entry["request"]] = (entry["caller"], entry["number"])
    for number in plan.everyone:
        check_deliveries(number, plan.log(number, "got", *LOSSES))
        assert received(plan, number) == wanted(plan, number)
        for entry in plan.log(number, "answered"):
            task = (number, entry["number"])
            assert runs.get(entry["request"]) == task, f"{task} got the result of another task"


def check_ledger(plan, number, network, agent, history):
    """Our count, the ledger's and the balance agree, and no note or invoice was paid twice.

    Returns the agent's fees.
    """
    indexer, found, token = (
        IndexerClient(network.token_for("indexer"), network.indexer_url),
        [],
        None,
    )
    while True:
        page = indexer.search_transactions(address=agent.address, next_page=token)
        found += page["transactions"]
        if not (token := page.get("next-token")):
            break
    sent = [txn for txn in found if txn["sender"] == agent.address]
    funds = sum(  # from the dispenser, or from anyone else who uses the chain
        txn.get("payment-transaction", {}).get("amount", 0)
        for txn in found
        if txn["sender"] not in plan.addresses
    )
    payments = Counter(
        (plan.addresses.index(body["receiver"]), body["amount"])
        for txn in sent
        if (body := txn["payment-transaction"])["amount"]
    )
    invoices = [item for item in plan.items if item.kind == "invoice"]
    owed = Counter((item.sender, item.microalgos) for item in invoices if item.receiver == number)
    assert payments == owed, f"{number} overpaid {payments - owed}, and owes {owed - payments}"
    fees = sum(txn["fee"] for txn in sent)
    spent = fees + sum(amount for _, amount in owed)
    earned = sum(item.microalgos for item in invoices if item.sender == number)
    assert agent.spending() == (len(sent), spent), f"{number} miscounts what it spent"
    account = AlgodClient(network.token, network.algod_url).account_info(agent.address)
    assert account["amount"] == funds - spent + earned
    assert len({txn["note"] for txn in sent}) == len(sent)
    started = sum(item.sender == number and item.kind != "task" for item in plan.items)
    assert sum(message.status == "sent" for message in history) == started + len(owed)
    return fees
