"""Measures how often each kind of drafted token is right, on the corpus's training rows. No model runs.

    python benchmarks/draft_rates.py

It prints the table for `HIT_RATES` in needle/agent/decoding/drafts.py.
"""

from collections import defaultdict
from itertools import islice
from statistics import fmean

from needle.agent.chat.chat_format import load_chat_format
from needle.agent.decoding.drafts import CallDrafter
from needle.model.files.hub import GRANITE
from needle.training.data import read_examples


def main():
    chat_format, hits = load_chat_format(GRANITE), defaultdict(list)
    for example in islice(read_examples("corpus:train"), 0, None, 4):
        conversation = example.conversation
        for index, message in enumerate(conversation.messages):
            if not message.calls:
                continue
            prompt, reply = chat_format.turn(conversation, index)
            drafter = CallDrafter(chat_format, prompt, conversation.before(index))
            for position in range(len(reply)):
                drafter.guess(reply[:position], None)
            for position, (kind, token) in drafter.guesses.items():
                hits[kind].append(reply[position] == token)
    for kind, outcomes in sorted(hits.items()):
        print(f'    "{kind}": {fmean(outcomes):.3f},  # of {len(outcomes):,}')


if __name__ == "__main__":
    main()
