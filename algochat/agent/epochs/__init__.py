"""A protected identity's short-lived secrets, and their replacement.

Start with `table.py`. An identity is *protected* if it has a recovery phrase. Its channels and
rooms then take their keys from a random *epoch* in place of the seed, which counts as epoch 0. To
*rotate* is to post a new epoch. An epoch is *held* while its secret is in the home, and after that
only the recovery phrase opens it.
"""
