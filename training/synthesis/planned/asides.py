"""What people say around a request. The sentences are model-written, and fit any application."""

from random import Random

from needle.training.synthesis.planned.script import Part

_SHARE = 0.15  # of the requests, that get an aside
_BEFORE = (
    "Sorry, busy morning. ",
    "quick one before I head out: ",
    "Heard back at last. ",
    "I keep forgetting to sort this. ",
    "Right, we talked it over after lunch and everyone is happy. ",
    "It wasn't my idea, but there we are. ",
    "ok so ",
    "One more thing from the meeting. ",
    "Nobody told me until now, typical. ",
    "I'm on my phone so excuse the typos. ",
    "Good news at last! ",
    "ugh. ",
)
_AFTER = (
    ". Thanks a lot",
    ". I'd do it myself but I'm on the road.",
    ". It has been on my mind for ages.",
    ". They have been asking about it.",
    ". No rush.",
    ". I'll explain later",
    ". That should keep everyone quiet.",
)
# Each names a record early, and leads up to a request that only refers back to it.
_STORIES = (
    "I've been going back and forth about the {} one for days, and we finally agreed over coffee. So ",
    "Had a long call just now, mostly about the {} one. It took a while but we got there in the end. Please ",
    "You know the {} one? Someone brought it up again in the corridor and I promised to deal with it, so ",
    "About {}: I thought this had been handled ages ago, but apparently nobody got round to it. Can you ",
    "so there was a bit of a mix-up with the {} one while I was away, long story, never again. just ",
    "A message came in regarding {}. They were perfectly polite about it and I can't really argue, so ",
    "The {} one came up at the meeting. There was a lot of talk, as usual, and the upshot is: ",
    "I was going through my notes on the train and found a scribble about {}. Before I forget again, ",
)


def with_an_aside(request: Part, rng: Random) -> tuple[Part, ...]:
    if rng.random() >= _SHARE:
        return (request,)
    return (rng.choice(_BEFORE), request) if rng.random() < 0.65 else (request, rng.choice(_AFTER))


def story_about(words: str, rng: Random) -> str:
    return rng.choice(_STORIES).format(words)
