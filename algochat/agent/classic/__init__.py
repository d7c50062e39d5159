"""Mail in the *classic* format, which the other AlgoChat clients speak.

Start with `sealing.py`, then `opening.py`. An *envelope* is one encrypted note. A *pre-shared key*
(PSK) is a secret that two peers exchange off the chain. Its *ratchet* derives a new key from it for
each envelope, by a counter.
"""
