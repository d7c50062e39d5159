"""Classic AlgoChat: its envelopes and its pre-shared keys."""
