"""All that decides whether a written call is made.

The first thing that a small model writes is often wrong, but the right thing is usually among its first few.
So a turn in doubt gathers candidates: calls, an answer in words, and the ways to decline. One small fitted
scorer gives each a probability of being right, and the best is taken. If that may change something and is
still in doubt, a run asks the user. Read `choice.py` first.
"""
