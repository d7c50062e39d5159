#!/bin/sh
# A person, a lead, a coder and a worker, each a process of its own: one success, one refusal,
# one approval and one revocation. It needs `algochat` and its `python` on the PATH, and leaves
# nothing behind. It starts a localnet of its own unless ALGOCHAT_NETWORK names one.
set -eu

here=$(dirname "$0")
scratch=$(mktemp -d)
started=
trap 'kill $started 2>/dev/null; wait; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
export ALGOCHAT_HOME="$scratch/home" ALGOCHAT_NON_INTERACTIVE=1

step() { printf '\n== %s\n' "$1"; }
field() { python -c "import json, sys; print(json.load(sys.stdin)$1)"; }
ends_with() { wanted=$1; shift; status=0; "$@" || status=$?; [ "$status" = "$wanted" ]; }

if [ -z "${ALGOCHAT_NETWORK:-}" ]; then
    algochat localnet run --free-ports >/dev/null 2>"$scratch/localnet" &
    started=$!
    until grep -qs http "$scratch/localnet"; do kill -0 $started; sleep 0.1; done
    ALGOCHAT_NETWORK=$(awk 'NR == 1 { print $NF }' "$scratch/localnet")
    export ALGOCHAT_NETWORK
fi

step "Four keys. Without --unattended, only a prompt would unlock the person's."
ada=$(algochat init ada --person --unattended --json | field '["address"]')
for name in lead coder worker; do algochat init $name >/dev/null; done
algochat trust add ada --as worker
python "$here/worker.py" "$scratch/work" "$ada" &
started="$! $started"

step "Ada allows the lead, who passes less on to the coder."
wide=$(algochat grant issue lead edit:auth push:main --expires 2h --send --as ada)
algochat grant narrow coder edit:auth/login.py push:main --send --as lead | algochat grant inspect

step "A success."
algochat ask worker edit '{"path": "auth/login.py", "text": "pass\n"}' --as coder

step "A refusal."
ends_with 3 algochat ask worker edit '{"path": "billing.py", "text": ""}' --as coder

step "An approval: the worker's policy sends a push to main to Ada."
job=$(algochat ask worker push '{"branch": "main"}' --no-wait --json --as coder | field '["job"]')
ends_with 6 algochat job wait "$job" --until-approval --as coder
algochat approve --as ada
algochat approve "$(algochat approve --json --as ada | field '["waiting"][0]["id"]')" --as ada
algochat job wait "$job" --as coder

step "A revocation, which cuts off the coder too."
algochat grant revoke "$wide" --as ada
ends_with 3 algochat ask worker edit '{"path": "auth/login.py", "text": ""}' --as coder

step "The worker's record."
algochat audit export "$scratch/record.jsonl" --as worker
algochat audit verify "$scratch/record.jsonl" --receiver worker
algochat audit tree "$scratch/record.jsonl"
