"""The rules of a council: what may be posted, and what follows from the posts.

Nothing here does I/O, so the chair, the seats and a verifier all reach the same result. Read
`state.py` first: it explains a run's stages and terms. `posts.py` has the format of each post.
"""
