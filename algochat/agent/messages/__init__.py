"""The messages that have been read from the chain, and the tables that hold them.

Start with `stored.py`, which lists the states that a message can wait in, then `table.py`. To
*hear* a message is to put it in the inbox, and to *hand it over* is to give it to the program. A
*message request* is a stranger's message that waits for the user's trust.
"""
