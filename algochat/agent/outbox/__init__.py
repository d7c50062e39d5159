"""Spending: checks the budget, signs, stores, submits, and learns the outcome."""
