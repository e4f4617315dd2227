"""A personal address book, kept by name (model-written)."""

COLUMNS = ("mobile", "landline", "email", "street", "town", "birthday", "note")
PEOPLE = """\
Agnes Thorley|07700 900101|0113 496 0101|agnes@example.org|4 Mill Row|Leeds|1948-06-02|aunt
Bashir Rahman|07700 900114||bashir@example.com|19 Canal St|Derby|1985-11-23|climbing partner
Carys Bevan|07700 900127||carys@example.net|2 Heol Isaf|Cardiff|1991-02-14|old flatmate
Colm Devlin|07700 900133|0113 496 0133|colm@example.com|Unit 6 Kirk Yard|Leeds||plumber
Delphine Roux|07700 900148||droux@example.org|31 Abbey Walk|York|1979-09-08|French tutor
Eddie Kwan|07700 900152||eddie@example.net|8 Larch Close|Leeds|1988-04-30|neighbour, has spare key
Farah Siddiqui|07700 900169|0113 496 0169|farah@example.com|77 Park Lane|Leeds||dentist
Gordon Pike|07700 900175|0117 496 0175|gpike@example.org|12 Quay Side|Bristol||former landlord
Hattie Lowe|07700 900186||hattie@example.net|5 Orchard Way|Otley|2006-07-19|babysitter
Ivo Petrov|07700 900190||ivo@example.com|40 Station Rd|York|1983-12-05|choir tenor
Joan Mercer|07700 900203|0114 496 0203|joan@example.org|9 Crag View|Sheffield|1955-03-27|godmother
Kit Abara|07700 900218||kit@example.net|63 Elm Grove|Bristol|1993-10-11|cousin
Lucia Ferri|07700 900224||lucia@example.com|15 Castle Hill|Ripon||accountant
Mo Haddad|07700 900237|0113 496 0237|mo@example.org|Arch 3 Viaduct Rd|Leeds||car mechanic
Nell Garvey|07700 900241||nell@example.net|28 Moor End|Otley|1970-01-16|choir director
Oskar Lind|07700 900259||oskar@example.com|1 Harbour Ct|Whitby|1986-08-21|met at pottery
Sam Okoro|07700 900262||sokoro@example.org|54 Beech Ave|Derby|1990-05-09|from work
Sam Whitlock|07700 900278||samw@example.net|7 Chapel Fold|Hull|1987-06-25|school friend
Tilda Marsh|07700 900283|0113 496 0283|tilda@example.com|22 Green Lane|Leeds||vet
Vikram Nair|07700 900296||vik@example.org|36 Kings Rd|Reading|1981-03-03|brother-in-law
"""
UNKNOWN = "Error: nobody has exactly that full name"


class AddressBook:
    def __init__(self) -> None:
        rows = [line.split("|") for line in PEOPLE.splitlines()]
        self.cards = {row[0]: dict(zip(COLUMNS, row[1:], strict=True)) for row in rows}
        self.circles = {
            "christmas": {"Agnes Thorley", "Gordon Pike", "Joan Mercer", "Kit Abara"},
            "emergency": {"Eddie Kwan", "Vikram Nair"},
            "party": {"Bashir Rahman", "Carys Bevan", "Sam Whitlock"},
        }

    def _line(self, name: str) -> str:
        return f"{name} ({self.cards[name]['town']}) {self.cards[name]['note']}"

    def _write(self, name: str, **fields: str) -> str:
        name = name.title()
        if name not in self.cards:
            return UNKNOWN
        self.cards[name].update(fields)
        return f"Saved {name}: " + ", ".join(f"{key} {value}" for key, value in fields.items())

    def everyone(self) -> str:
        """All names, with town and note."""
        return "\n".join(self._line(name) for name in sorted(self.cards))

    def lookup(self, text: str) -> str:
        """People with this text anywhere on their card."""
        hits = [n for n, card in self.cards.items() if text.lower() in " ".join([n, *card.values()]).lower()]
        return "\n".join(map(self._line, hits)) or "No matches"

    def card(self, name: str) -> str:
        """Everything about one person. Full name."""
        if name.title() not in self.cards:
            return UNKNOWN
        return "\n".join(f"{key}: {value or '-'}" for key, value in self.cards[name.title()].items())

    def remember(self, name: str, mobile: str = "", email: str = "") -> str:
        """Start a card for somebody new."""
        if name.title() in self.cards:
            return "Error: already in the book"
        self.cards[name.title()] = {**dict.fromkeys(COLUMNS, ""), "mobile": mobile, "email": email}
        return f"Added {name.title()}"

    def forget(self, name: str) -> str:
        """Delete a person's card."""
        if self.cards.pop(name.title(), None) is None:
            return UNKNOWN
        for members in self.circles.values():
            members.discard(name.title())
        return f"Deleted {name.title()}"

    def new_mobile(self, name: str, number: str) -> str:
        """Replace a mobile number."""
        return self._write(name, mobile=number)

    def new_landline(self, name: str, number: str) -> str:
        """Replace a landline number."""
        return self._write(name, landline=number)

    def new_email(self, name: str, email: str) -> str:
        """Replace an e-mail address."""
        return self._write(name, email=email)

    def moved(self, name: str, street: str, town: str) -> str:
        """Replace a postal address."""
        return self._write(name, street=street, town=town)

    def born_on(self, name: str, date: str) -> str:
        """Save a date of birth, YYYY-MM-DD."""
        return self._write(name, birthday=date)

    def circle_members(self) -> str:
        """Who is in each circle (christmas, emergency, party)."""
        return "\n".join(f"{c}: {', '.join(sorted(names))}" for c, names in self.circles.items())

    def circle_add(self, name: str, circle: str) -> str:
        """Put a person in a circle: christmas, emergency or party."""
        if name.title() not in self.cards:
            return UNKNOWN
        if circle.lower() not in self.circles:
            return "Error: no such circle"
        self.circles[circle.lower()].add(name.title())
        return f"{name.title()} is in {circle}"

    def circle_drop(self, name: str, circle: str) -> str:
        """Take a person out of a circle. Keeps their card."""
        if name.title() not in self.circles.get(circle.lower(), set()):
            return "Error: that full name is not in that circle"
        self.circles[circle.lower()].remove(name.title())
        return f"{name.title()} is out of {circle}"
