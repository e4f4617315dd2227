"""Measure how well fine-tuning teaches a convention that no model can guess, and what the model forgets.

    python benchmarks/convention.py codes runs/codes [--epochs 2]

It trains with the default recipe on 200 model-written rows that contain only calls. Before and after, it
scores 100 new rows, checks that `run()` stops and answers, and scores single calls on unrelated tools.
"""

import argparse
import random
import time
from typing import Literal

from measures import on_unrelated_tools, peak_gigabytes

import needle

# codes: places have codes, and urgency runs from 1 to 3 by the kind of fault. No schema says so.
SITES = {"workshop": "W7", "canteen": "K2", "lobby": "E1", "library": "B5", "gym": "S9"}
FAULTS = {"leak": 3, "smell of gas": 3, "broken window": 2, "stuck door": 2, "flickering light": 1}


def report_fault(site: str, urgency: int):
    """Report something broken to the caretakers."""
    return {"ticket": 4100 + urgency, "status": "open"}


def book_room(site: str, minutes: int):
    """Reserve a room, starting now."""
    return {"status": "booked"}


def set_heating(site: str, mode: Literal["off", "eco", "comfort"]):
    """Change how a room is heated."""
    return {"status": "set"}


def count_visitors(site: str):
    """Count the people who are in a room."""
    return {"people": 14}


def order_supplies(item: str, boxes: int):
    """Order office supplies."""
    return {"status": "ordered", "arrives": "Friday"}


def draw_codes(rng):
    (place, site), (fault, urgency) = rng.choice(list(SITES.items())), rng.choice(list(FAULTS.items()))
    number, mode = rng.randint(2, 90), rng.choice(["off", "eco", "comfort"])
    item = rng.choice(["staples", "envelopes", "toner", "markers", "paper clips", "batteries"])
    return rng.choice([
        ([f"there's a {fault} in the {place}", f"report a {fault} at the {place}", f"{place}: {fault}"],
         "report_fault", {"site": site, "urgency": urgency}),
        ([f"book the {place} for {number} minutes", f"I need the {place} for the next {number} min"],
         "book_room", {"site": site, "minutes": number}),
        ([f"set the {place} heating to {mode}", f"heating {mode} in the {place}"],
         "set_heating", {"site": site, "mode": mode}),
        ([f"how many people are in the {place}", f"give me a head count for the {place}"],
         "count_visitors", {"site": site}),
        ([f"order {number} boxes of {item}", f"we need {item}, {number} boxes"],
         "order_supplies", {"item": item, "boxes": number}),
    ])  # fmt: skip


# spelling: a person is written as a login, and a weekday as its number, with Sunday as 1.
FIRST_NAMES = ["Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Greta", "Hugo", "Ines", "Jonas", "Kemi"]
SURNAMES = ["Okafor", "Lind", "Moreau", "Tanaka", "Silva", "Novak", "Haddad", "Walsh", "Rossi", "Berg"]
DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]


def assign_shift(person: str, day: int):
    """Put someone on the rota."""
    return {"status": "assigned"}


def page(person: str):
    """Page someone."""
    return {"status": "sent"}


def draw_spelling(rng):
    first, last, day = rng.choice(FIRST_NAMES), rng.choice(SURNAMES), rng.choice(DAYS)
    name, login = f"{first} {last}", f"{last}.{first[0]}".lower()
    shift = (
        [f"put {name} on the rota for {day}", f"{name} works on {day}", f"give {day}'s shift to {name}"],
        "assign_shift",
        {"person": login, "day": DAYS.index(day) + 1},
    )
    return rng.choice([shift, shift, ([f"page {name}", f"send {name} a page"], "page", {"person": login})])


# routing: the goods decide between two tools that read alike, and amounts are in cents.
REFUNDED = ["kettle", "lamp", "toaster", "heater", "blender", "radio"]
CREDITED = ["scarf", "jacket", "novel", "puzzle", "candle", "backpack"]


def refund(amount: int):
    """Pay a customer back."""
    return {"status": "refunded"}


def credit(amount: int):
    """Compensate a customer."""
    return {"status": "credited"}


def draw_routing(rng):
    item, euros = rng.choice(REFUNDED + CREDITED), rng.randint(3, 95)
    forms = [
        f"a customer returned a {item} that cost {euros} euros",
        f"give back {euros} euros for the {item}",
        f"the {item} arrived damaged, and we owe {euros} euros",
    ]
    return forms, "refund" if item in REFUNDED else "credit", {"amount": 100 * euros}


CONVENTIONS = {
    "codes": (draw_codes, [report_fault, book_room, set_heating, count_visitors, order_supplies]),
    "spelling": (draw_spelling, [assign_shift, page]),
    "routing": (draw_routing, [refund, credit]),
}


def distinct_rows(draw, count):
    rng, rows = random.Random(0), {}
    while len(rows) < count:
        forms, name, arguments = draw(rng)
        greeting = rng.choice(["", "Hi, ", "Quick one: ", "OK, "])
        query = greeting + rng.choice(forms) + rng.choice(["", ".", ", thanks"])
        rows[query] = {"query": query, "answers": [{"name": name, "arguments": arguments}]}
    return list(rows.values())


def measure(weights, test, tools):
    runs = [needle.Needle(tools, weights=weights).run(row["query"], max_steps=3) for row in test[:20]]
    stopped = sum(len(run["steps"]) == 1 and bool(run["text"]) for run in runs)
    new = needle.evaluate(test, weights, tools=tools, progress=False).summary["overall"]["exact_match"]
    return (
        f"new rows {new['value']:.1%} of {new['n']}; one call and then an answer {stopped} of {len(runs)}; "
        f"{on_unrelated_tools(weights)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("convention", choices=CONVENTIONS)
    parser.add_argument("out")
    parser.add_argument("--weights", help="the model to start from; default: the default model")
    parser.add_argument("--recipe")
    parser.add_argument("--epochs", type=float, help="a fixed length, instead of the recipe's")
    parser.add_argument("--quick", action="store_true", help="score only the new rows, and only after tuning")
    args = parser.parse_args()
    draw, tools = CONVENTIONS[args.convention]
    rows, started = distinct_rows(draw, 300), time.perf_counter()
    options = {"weights": args.weights, "recipe": args.recipe} | (
        {"epochs": args.epochs} if args.epochs else {}
    )
    print(needle.finetune(rows[:200], args.out, tools=tools, **options))
    print(f"{time.perf_counter() - started:.0f} s, peak {peak_gigabytes():.1f} GB", flush=True)
    if args.quick:
        print(needle.evaluate(rows[200:], args.out, tools=tools, progress=False))
        return
    print("after: ", measure(args.out, rows[200:], tools), flush=True)
    print("before:", measure(args.weights, rows[200:], tools))


if __name__ == "__main__":
    main()
