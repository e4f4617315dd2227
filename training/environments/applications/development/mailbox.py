"""A personal e-mail account with folders and an address book (model-written)."""

from typing import Any, Literal

Folder = Literal["inbox", "archive", "receipts", "spam", "trash"]

# fmt: off
_MAIL = [
    ("a3f1", "rosa@vale.example", "Sunday lunch?", "09-14", "inbox", 1, 0, "Come at 1pm and bring dessert."),
    ("7c2e", "bills@aqua.example", "Your water bill", "09-14", "inbox", 1, 0, "64.20 is due by 30 Sept."),
    ("b90d", "win@prizez.example", "You won a cruise!!", "09-13", "inbox", 1, 0, "Claim your cabin now."),
    ("e41a", "kenji@arc.example", "Kitchen drawings v2", "09-13", "inbox", 0, 1, "The island is wider."),
    ("5d8b", "news@trail.example", "Trail Weekly: ridges", "09-12", "inbox", 1, 0, "Five autumn walks."),
    ("c6f7", "desk@smile.example", "Dentist reminder", "09-12", "inbox", 0, 0, "See Dr Abara on 22 Sept."),
    ("2b9c", "fly@skyjet.example", "Flight to Lisbon", "09-11", "inbox", 0, 0, "Booking code QX7PLM."),
    ("f08e", "office@elm.example", "School zoo trip", "09-11", "inbox", 1, 0, "Return the consent form."),
    ("9e3d", "kenji@arc.example", "Kitchen drawings v1", "09-10", "inbox", 0, 1, "A first sketch."),
    ("d17b", "shop@tread.example", "Order confirmed", "09-09", "inbox", 0, 0, "Hiking boots, total 118."),
    ("4a6f", "colm@lets.example", "Lease renewal", "09-08", "inbox", 0, 0, "Rent goes up to 1240."),
    ("8f5a", "dina@post.example", "Book club pick", "09-07", "inbox", 0, 0, "We are reading Middlemarch."),
    ("1e7c", "news@trail.example", "Trail Weekly: lakes", "09-05", "inbox", 0, 0, "Where to swim."),
    ("6b4e", "help@volt.example", "Laptop repair", "09-04", "inbox", 0, 0, "Still waiting for a part."),
    ("3c8a", "coach@otter.example", "Swim lesson times", "09-03", "spam", 1, 0, "Now Thursdays at five."),
    ("ab52", "pills@rx4u.example", "Miracle cure", "09-02", "spam", 1, 0, "Buy two, get nine."),
    ("cd93", "rosa@vale.example", "Wedding photos", "08-29", "archive", 0, 0, "The album is ready."),
    ("0f6d", "shop@pages.example", "Your receipt", "08-27", "receipts", 0, 0, "Two novels, total 23."),
]
# fmt: on


class Mailbox:
    def __init__(self) -> None:
        self.messages: list[dict[str, Any]] = [
            {
                "id": key,
                "from": sender,
                "subject": subject,
                "date": f"2026-{day}",
                "folder": folder,
                "unread": bool(unread),
                "starred": bool(starred),
                "body": body,
            }
            for key, sender, subject, day, folder, unread, starred, body in _MAIL
        ]
        self.people = {
            "Rosa Vale": "rosa@vale.example",
            "Kenji Mori": "kenji@arc.example",
            "Colm Healy": "colm@lets.example",
            "Dina Farouk": "dina@post.example",
            "Theo Marsh": "tmarsh@ledger.example",
        }
        self.outbox: list[dict[str, str]] = []

    def _find(self, key: str) -> dict[str, Any] | None:
        return next((m for m in self.messages if m["id"] == key), None)

    def _set(self, key: str, **fields: Any) -> dict[str, Any]:
        message = self._find(key)
        if message is None:
            return {"error": "unknown message id"}
        message.update(fields)
        return {"id": key, **fields}

    def _send(self, to: str, **fields: str) -> dict[str, Any]:
        if "@" not in to:
            return {"error": "recipient is not an e-mail address"}
        self.outbox.append({"to": to.lower(), **fields})
        return {"sent_to": to}

    def mail_list(self, folder: Folder = "inbox", unread_only: bool = False) -> dict[str, Any]:
        """Headers of the messages in a folder, newest first."""
        items = [
            {k: v for k, v in m.items() if k not in ("body", "folder")}
            for m in self.messages
            if m["folder"] == folder and (m["unread"] or not unread_only)
        ]
        return {"items": items, "total": len(items)}

    def mail_search(self, query: str) -> dict[str, Any]:
        """Messages in any folder whose sender, subject or body has all the query's words."""
        items = [
            dict(m)
            for m in self.messages
            if all(w in f"{m['from']} {m['subject']} {m['body']}".lower() for w in query.lower().split())
        ]
        return {"items": items, "total": len(items)}

    def mail_peek(self, message_id: str) -> dict[str, Any]:
        """One whole message, without marking it as read."""
        return dict(self._find(message_id) or {"error": "unknown message id"})

    def mail_seen(self, message_id: str, seen: bool = True) -> dict[str, Any]:
        """Mark a message as read, or as unread with seen=false."""
        return self._set(message_id, unread=not seen)

    def mail_star(self, message_id: str, starred: bool = True) -> dict[str, Any]:
        """Star a message, or take its star off with starred=false."""
        return self._set(message_id, starred=starred)

    def mail_move(self, message_id: str, folder: Folder) -> dict[str, Any]:
        """Move a message to a folder; deleting is moving to trash."""
        if folder not in ("inbox", "archive", "receipts", "spam", "trash"):
            return {"error": "unknown folder"}
        return self._set(message_id, folder=folder)

    def mail_reply(self, message_id: str, body: str) -> dict[str, Any]:
        """Answer the sender of a message."""
        message = self._find(message_id)
        if message is None:
            return {"error": "unknown message id"}
        return self._send(message["from"], subject=f"Re: {message['subject']}", body=body)

    def mail_forward(self, message_id: str, to: str) -> dict[str, Any]:
        """Pass a message on to an e-mail address."""
        message = self._find(message_id)
        if message is None:
            return {"error": "unknown message id"}
        return self._send(to, subject=f"Fwd: {message['subject']}", body=message["body"])

    def mail_send(self, to: str, subject: str, body: str) -> dict[str, Any]:
        """Send a new message to an e-mail address."""
        return self._send(to, subject=subject, body=body)

    def contact_list(self) -> dict[str, str]:
        """The address book, by name."""
        return dict(self.people)

    def contact_add(self, name: str, address: str) -> dict[str, Any]:
        """Save a new person in the address book."""
        if name in self.people or "@" not in address:
            return {"error": "name already saved, or bad address"}
        self.people[name] = address
        return {"saved": name}
