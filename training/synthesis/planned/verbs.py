"""Other words for a request's verb. The local writer mostly repeats the tool's own, and people seldom do."""

import re
from collections.abc import Sequence
from random import Random

from needle.agent.choosing.words import terms
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.argument_values import name_words

_SHARE = 0.5  # of the requests that have such a verb
# Model-written. The verbs before the colon may be replaced by each other, and by those after it.
_FAMILIES = """\
cancel, void: scrap, call off, drop, scratch, kill, axe, withdraw, strike out
delete, remove, erase, discard: get rid of, bin, ditch, wipe, throw out, drop, chuck, lose
remind, chase: nudge, prod, poke, follow up on, ping, hassle
send, email, mail, post: fire off, send out, email out, get out, shoot over, dispatch, issue
pause, suspend: freeze, hold, put on hold, park, snooze, halt
resume, reactivate, unpause: restart, bring back, unfreeze, pick back up, switch back on
restore, recover, reopen: bring back, get back, undelete, revive, reinstate
close, finish, complete, resolve: tick off, wrap up, close out, cross off, sign off
approve, accept: okay, sign off on, green-light, wave through, pass, say yes to
reject, decline, deny: turn down, refuse, knock back, say no to, bounce
assign, allocate: give, hand, hand over, pass, put
move, transfer, relocate: shift, put, stick, take, switch
reschedule, postpone: push, shift, bump, move, push back, bring forward
schedule, book, reserve, plan: pencil in, set up, line up, arrange, put in
add, create, register: put in, set up, enter, log, stick in, make
set, change, update: make, put, switch, adjust, correct, fix, bump
record, log: note, put down, enter, jot down, write down
mark, flag: put down, note, tick, set
tag, label: mark, file, put down
rename: call, retitle, name, relabel
restart, reboot: bounce, kick, cycle, power-cycle
start, launch, run: kick off, fire up, begin, spin up, get going
stop, halt: kill, shut down, end, abort, cut
enable, activate: turn on, switch on, put on
disable, deactivate: turn off, switch off, shut off, kill
lock, block: freeze, seal, bar, lock down
unlock, unblock, release: free up, open up, let go, clear
archive, retire: shelve, put away, file away, mothball
publish: put up, put out, push out, release
share: pass on, forward, send
pay: settle, clear, cover, square up
refund: pay back, reimburse, credit
order, buy, restock: get, get more, top up, stock up on
withdraw, pull: take, grab, take out, get out
renew, extend: roll over, prolong, keep going
lend: loan, give, hand out, sign out
return: bring back, hand back, put back, sign in
acknowledge: ack, take, confirm
warn: caution, tell off, give a warning to
copy, duplicate: clone, replicate"""
_OPENING = re.compile(r"((?:please |can you |could you )?)([a-z]+) (?!(?:off|out|up|back|in) )", re.I)


def reworded(request: str, rivals: Sequence[Schema], rng: Random) -> str:
    """`request` with another opening verb, if there is one that would not suggest a rival tool."""
    if not (found := _OPENING.match(request)) or rng.random() >= _SHARE:
        return request
    own = _verbs_like(found[2])
    named = terms(" ".join(f"{tool['name']} {tool['description']}" for tool in rivals))
    openings = (
        word for tool in rivals for word in (*name_words(tool["name"]), *tool["description"].split()[:1])
    )
    taken = {verb for word in openings if (family := _verbs_like(word)) != own for verb in family}
    verbs = [verb for verb in own if verb not in taken and not terms(verb.split()[0]) & named]
    return f"{found[1]}{rng.choice(verbs)} {request[found.end() :]}" if verbs else request


def _verbs_like(word: str) -> list[str]:
    for usual, more in (line.split(": ") for line in _FAMILIES.splitlines()):
        if word.lower().removesuffix("s") in usual.split(", "):
            return f"{usual}, {more}".split(", ")
    return []
