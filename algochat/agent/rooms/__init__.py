"""Rooms: their keys, their rosters and their posts."""
