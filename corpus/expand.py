"""Turn the corpus's compact files into data rows, checking each. README.md describes the files.

python corpus/expand.py corpus/train > train.jsonl
"""

import json
import sys
from pathlib import Path

from needle.agent.conversation import Call, Conversation, Message
from needle.agent.session import result_text
from needle.errors import NeedleError
from needle.training.data import read_examples

CALLING = ("single", "parallel", "chain", "recovery", "follow_up")
DECLINING = ("no_tool", "negated", "out_of_range", "missing_value")


def rows(path):
    """The rows of one catalogue's file, or of every file in a folder."""
    for file in sorted(Path(path).glob("*.jsonl")) if Path(path).is_dir() else [Path(path)]:
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            try:
                if number == 1:
                    head = json.loads(line)
                    continue
                yield _row(head, f"{file.stem}-{number}", *json.loads(line))
            except (NeedleError, ValueError, TypeError, AttributeError) as error:
                raise ValueError(f"{file}:{number}: {error}") from None


def _row(head, name, category, *turns):
    messages = []
    for turn in turns:
        if messages and messages[-1].calls:
            if not isinstance(turn, list) or len(turn) != len(messages[-1].calls):
                raise ValueError("calls must be followed by a list with one result for each")
            messages += [Message("tool", result_text(result)) for result in turn]
        elif not messages or messages[-1].role == "assistant":
            messages.append(Message("user", turn))
        elif isinstance(turn, str):
            messages.append(Message("assistant", turn))
        else:
            messages.append(Message("assistant", "", tuple(Call(*pair) for c in turn for pair in c.items())))
    if category not in CALLING + DECLINING:
        raise ValueError(f"unknown category {category!r}")
    if messages[-1].role != "assistant" or any(m.calls for m in messages) != (category in CALLING):
        raise ValueError(f"the turns do not fit the category {category}, or do not end with the assistant's")
    row = Conversation(tuple(head["tools"]), tuple(messages), head.get("system")).to_row()
    next(read_examples([row]))
    return {"id": name, "category": category, **row}


if __name__ == "__main__":
    try:
        for argument in sys.argv[1:]:
            for expanded in rows(argument):
                print(json.dumps(expanded, ensure_ascii=False))
    except ValueError as problem:
        sys.exit(str(problem))
