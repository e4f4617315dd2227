"""The benchmark's requests. They are model-written, and no setting of the engine was chosen on them."""

import random
from itertools import product

from needle.agent.chat.conversation import Call, Conversation, Message


def _tool(name, description, /, optional=(), **properties):
    """A property is a description of a string, or (a type or a list of choices, a description)."""
    schemas = {}
    for key, value in properties.items():
        kind, text = ("string", value) if isinstance(value, str) else value
        typed = {"type": kind} if isinstance(kind, str) else {"type": "string", "enum": kind}
        schemas[key] = typed | {"description": text}
    required = [key for key in schemas if key not in optional]
    parameters = {"type": "object", "properties": schemas, "required": required}
    return {"name": name, "description": description, "parameters": parameters}


KNOWN_TOOLS = (
    _tool("get_weather", "Get the current weather in a city.", ["unit"], city="The city's name.",
          unit=(["celsius", "fahrenheit"], "The unit of temperature.")),
    _tool("set_timer", "Start a countdown.", ["label"], minutes=("integer", "How long it runs."),
          label="What it is for."),
    _tool("send_message", "Send a text message.", recipient="Who gets it.", body="What it says."),
    _tool("create_event", "Add an event to the calendar.", ["location"], title="The event's name.",
          date="The day, as YYYY-MM-DD.", location="Where it is held."),
    _tool("convert_currency", "Convert money at today's rate.", amount=("number", "How much."),
          source="The currency code to convert from.", target="The currency code to convert to."),
)  # fmt: skip

KNOWN_QUERIES = (
    "What's the weather like in Nairobi?",
    "Set a timer for 12 minutes for the pasta.",
    "Tell Priya that the train is delayed and I'll be there by eight.",
    "Put the dentist in my calendar for 2027-03-04.",
    "How much is 250 USD in JPY?",
    "Is it cold in Tromsø right now? Fahrenheit please.",
    "timer, 45 minutes",
    "Message Dad: happy birthday, call you tonight",
    "Add a budget review on 9 February 2027 in Room 4B.",
    "I have 80 euros left. What is that in Swiss francs?",
    "Check the weather in Lisbon and in Porto.",
    "Remind me in half an hour to take the laundry out.",
    "Could you ask Marek whether he still has my drill?",
    "Schedule the choir rehearsal at the town hall for 2027-01-18.",
    "Convert 1999.99 CAD to GBP.",
    "Do I need an umbrella in Osaka today?",
    "Give me a 3 minute timer for the tea, and tell Ana it's nearly ready.",
    "Let the landlord know the boiler is leaking again.",
    "New event: passport appointment, 2027-05-21, at the consulate.",
    "what's 15000 rupees in dollars",
)

_OTHER_TOOLS = {
    "Book me a table for four at Osteria Blu at 19:30.": _tool(
        "book_table", "Reserve a restaurant table.", restaurant="Its name.", guests=("integer", "How many."),
        time="The time, as HH:MM."),
    "Dim the bedroom lights to 30 percent.": _tool(
        "set_brightness", "Change a room's lights.", room="Which room.", level=("integer", "From 0 to 100.")),
    "Translate 'where is the station' into Hungarian.": _tool(
        "translate", "Translate a text.", text="The words to translate.", language="The language wanted."),
    "Where has parcel ZX-40917 got to?": _tool(
        "track_parcel", "Find where a parcel is.", tracking_code="The code on the receipt."),
    "Play something by Nina Simone in the kitchen.": _tool(
        "play_music", "Play an artist's music.", ["speaker"], artist="Who to play.",
        speaker="Where to play."),
    "Open a high priority ticket: the VPN drops every ten minutes.": _tool(
        "open_ticket", "Report a fault to IT.", summary="What is wrong.",
        priority=(["low", "normal", "high"], "How urgent it is.")),
    "Find trains from Leeds to Glasgow on 2027-02-11.": _tool(
        "search_trains", "List trains between two stations.", origin="Where from.", destination="Where to.",
        date="The day, as YYYY-MM-DD."),
    "Log a 7.5 km run that took 41 minutes.": _tool(
        "log_workout", "Record exercise.", activity=(["run", "ride", "swim"], "The sport."),
        distance_km=("number", "How far."), minutes=("integer", "How long.")),
    "Add oat milk to the shopping list, two cartons.": _tool(
        "add_to_list", "Add an item to the shopping list.", ["quantity"], item="What to buy.",
        quantity=("integer", "How many.")),
    "Restart the billing service on staging.": _tool(
        "restart_service", "Restart a running service.", service="Its name.",
        environment=(["staging", "production"], "Where it runs.")),
    "What is NVDA trading at?": _tool(
        "get_quote", "Get a share's latest price.", ticker="The exchange symbol."),
    "Renew library book 978-0141439518 for another 14 days.": _tool(
        "renew_loan", "Extend a library loan.", isbn="The book's ISBN.",
        days=("integer", "How much longer.")),
}  # fmt: skip

PROSE = (
    "Write a short story about a lighthouse keeper who finds a bottle.",
    "Explain why the sky is blue, in a few paragraphs.",
    "Describe how bread is made, from flour to oven.",
    "Give advice to someone who is starting to learn the piano.",
    "What were the main causes of the industrial revolution?",
)

RESULTS = (
    ("get_weather", {"city": "Nairobi"}, '{"temperature": 24, "sky": "scattered clouds", "wind_kmh": 11}'),
    ("set_timer", {"minutes": 12}, '{"status": "started", "label": "pasta", "ends_at": "18:42"}'),
    ("send_message", {"recipient": "Priya", "body": "The train is delayed."}, '{"status": "delivered"}'),
    (
        "create_event",
        {"title": "Dentist", "date": "2027-03-04"},
        '{"id": "EV-2210", "clashes": ["Team lunch"]}',
    ),
    (
        "convert_currency",
        {"amount": 250, "source": "USD", "target": "JPY"},
        '{"result": 37412, "rate": 149.65}',
    ),
    ("get_weather", {"city": "Tromsø", "unit": "fahrenheit"}, '{"temperature": 19, "sky": "light snow"}'),
    ("set_timer", {"minutes": 45}, '{"status": "started", "ends_at": "09:15"}'),
    ("send_message", {"recipient": "Dad", "body": "happy birthday, call you tonight"}, '{"status": "sent"}'),
    (
        "create_event",
        {"title": "Budget review", "date": "2027-02-09", "location": "Room 4B"},
        '{"id": "EV-2231", "clashes": []}',
    ),
    ("convert_currency", {"amount": 80, "source": "EUR", "target": "CHF"}, '{"result": 75.2, "rate": 0.94}'),
)


def _asking(tools, query):
    return Conversation(tuple(tools), (Message("user", query),))


def known_tools():
    return [_asking(KNOWN_TOOLS, query) for query in KNOWN_QUERIES]


def known_warm_up():
    return [_asking(KNOWN_TOOLS, query) for query in many_queries(6)]


def new_tools(seed):
    """Five tools a query. No two catalogues open alike, so only the template's preamble can be reused."""
    rng, tools = random.Random(seed), list(_OTHER_TOOLS.values())
    requests = []
    for index, (query, wanted) in enumerate(_OTHER_TOOLS.items()):
        first = tools[(index + 1 + seed) % len(tools)]
        rest = [wanted, *rng.sample([tool for tool in tools if tool not in (first, wanted)], 3)]
        requests.append(_asking([first, *rng.sample(rest, 4)], query))
    return requests


def prose():
    return [_asking((), query) for query in PROSE]


def answers():
    """The turn after a result, which mostly quotes it."""
    return [
        _asking(KNOWN_TOOLS, query).extended(
            Message("assistant", "", (Call(name, arguments),)), Message("tool", result)
        )
        for query, (name, arguments, result) in zip(KNOWN_QUERIES, RESULTS, strict=False)
    ]


def many_queries(count):
    """Distinct requests to the known tools."""
    cities = [
        "Quito",
        "Hanoi",
        "Bergen",
        "Accra",
        "Perth",
        "Tbilisi",
        "Calgary",
        "Porto Alegre",
        "Cork",
        "Pune",
    ]
    people = ["Ines", "Kofi", "Mum", "the plumber", "Yusuf", "Dr Hall", "Mei", "Olek", "my sister", "Sam"]
    news = ["I'm running late", "dinner is at seven", "the keys are under the mat", "the meeting has moved",
            "I got the tickets", "we are out of coffee", "the report is ready",
            "I'll call tomorrow"]  # fmt: skip
    events = ["yoga", "the car service", "a project kickoff", "parents' evening", "book club", "a haircut"]
    codes = ["USD", "EUR", "GBP", "JPY", "MXN", "SEK"]
    weather = ["Weather in {}?", "How warm is it in {} today?", "Is it raining in {}?",
               "{} weather, in celsius", "I land in {} soon, what's it like outside?",
               "Should I pack a coat for {}?"]  # fmt: skip
    queries = [form.format(city) for form, city in product(weather, cities)]
    queries += [
        f"Start a {n} minute timer{why}."
        for n, why in product(range(2, 42), ["", " for the rice", " for a nap"])
    ]
    queries += [f"{verb} {who} that {what}." for verb, who, what in product(["Tell", "Text"], people, news)]
    queries += [
        f"Add {what} to my calendar on 2027-04-{day}." for what, day in product(events, range(10, 30))
    ]
    queries += [
        f"What is {n} {a} in {b}?" for n, a, b in product([20, 135, 49.5, 7200], codes, codes) if a != b
    ]
    return random.Random(0).sample(queries, count)
