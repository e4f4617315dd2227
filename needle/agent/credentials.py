"""Tells from the name of a parameter, a variable or a header whether its value is a secret."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KEY_KINDS = (
    "api|access|secret|private|auth|app|application|account|client|consumer|developer|service|subscription|"
    "licen[cs]e|master|admin|session|signing|encryption|shared|ssh|hmac|openai|anthropic|stripe"
)
# The patterns read a name as its words in lower case, with a space between them.
_SECRET = re.compile(
    rf"(pass(word|wd|phrase|code)s?|secrets?|credentials?|token|({_KEY_KINDS}) ?keys?)\b"
    r"|\b(authorization|bearer|cookies?|creds|jwt|pwd|dsn|(access|api|auth) tokens|conn(ection)? str(ing)?)\b"
    r"|\b(auth|pass|pat)$"
)
# A token of text or of paging, or a switch such as `use_auth`.
_ORDINARY_BEFORE = re.compile(
    r"\b(page|next|continuation|pagination|cursor|sync|bos|eos|pad|unk|sep|mask|stop|per) ?token"
    r"|^(is|has|use|include|show|hide|require|skip|no|max|min|num|first|second|single|multi) "
)
# Something about a secret, such as where it is kept.
_ORDINARY_AFTER = re.compile(
    r"\b(file|path|dir|url|uri|endpoint|name|ids?|env|var|type|count|limit|budget|length|size|ttl|expiry|"
    r"policy|symbol|address)$"
)
_DATA_KEY = re.compile(r"\b(sort|primary|foreign|partition|cache|group|object|project|issue|public) key")


def is_credential_name(name: str) -> bool:
    """True for `api_key`, `X_API_KEY_PROD` and `Password`, and false for `max_tokens` and `sort_key`."""
    words = " ".join(_WORD.findall(name)).lower()
    if _ORDINARY_BEFORE.search(words) or _ORDINARY_AFTER.search(words):
        return False
    # In code most keys are keys of data. Among variables and headers, most are named after a service.
    is_setting = name.isupper() or "-" in name
    is_service_key = is_setting and re.search(r" keys?\b", words) and not _DATA_KEY.search(words)
    return bool(is_service_key or _SECRET.search(words))
