"""Mail in the formats that the other AlgoChat clients speak: *classic*, and the newer *hybrid*.

Start with `sealing.py` and `hybrid_sealing.py`, then `opening.py`. An *envelope* is one encrypted
note in either format. A *pre-shared key* (PSK) is a secret that two peers exchange off the chain.
Its *ratchet* derives a new key from it for each classic envelope, by a counter. A *handshake* is a
note that begins a *session*: a key for the hybrid messages from its sender to its receiver.
"""
