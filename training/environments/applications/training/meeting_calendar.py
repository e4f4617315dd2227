"""An office meeting calendar with rooms and guests (model-written)."""

from dataclasses import asdict, dataclass
from datetime import date, time
from typing import Any, Literal


@dataclass
class Meeting:
    id: str
    title: str
    day: str
    start: str
    minutes: int
    room: str | None
    guests: list[str]
    myResponse: str


SEED = [
    ("a3f1", "Sprint planning", "2026-06-08", "09:30", 60, "Atlas", "Bea Chen Joel", "accepted"),
    ("7c2e", "1:1 with Bea", "2026-06-08", "13:00", 30, "Nook", "Bea", "accepted"),
    ("d90b", "Vendor demo: Paylane", "2026-06-08", "15:00", 45, None, "Farid Lotte", "pending"),
    ("4be8", "Budget review", "2026-06-09", "10:00", 60, "Cedar", "Farid Maya", "accepted"),
    ("e615", "Interview: data analyst", "2026-06-09", "14:00", 45, "Nook", "Chen", "accepted"),
    ("19ac", "Fire warden briefing", "2026-06-09", "16:30", 15, "Forum", "Joel Lotte", "pending"),
    ("b7d4", "Design critique", "2026-06-10", "09:00", 60, "Atlas", "Bea Maya Ravi", "accepted"),
    ("52fa", "Lunch and learn", "2026-06-10", "12:00", 60, "Forum", "Chen Joel Lotte Ravi", "tentative"),
    ("c08d", "Contract call with legal", "2026-06-10", "15:30", 30, None, "Farid", "accepted"),
    ("6a47", "Roadmap workshop", "2026-06-11", "09:00", 120, "Cedar", "Bea Chen Farid Maya Ravi", "accepted"),
    ("f2b9", "Interview: office manager", "2026-06-11", "13:30", 45, "Nook", "Lotte", "accepted"),
    ("8dc3", "Outage post-mortem", "2026-06-11", "16:00", 45, "Atlas", "Joel Ravi", "pending"),
    ("0f7a", "All hands", "2026-06-12", "10:00", 45, "Forum", "Bea Chen Farid Joel Maya", "accepted"),
    ("ab56", "Newsletter sync", "2026-06-12", "11:30", 20, None, "Maya", "pending"),
    ("3d1c", "Leaving drinks for Joel", "2026-06-12", "17:00", 90, "Forum", "Bea Joel Ravi", "pending"),
    ("95cf", "1:1 with Bea", "2026-06-15", "13:00", 30, "Nook", "Bea", "accepted"),
    ("2ea0", "Security training", "2026-06-16", "10:00", 90, "Cedar", "Chen Lotte", "tentative"),
    ("cc84", "Board prep", "2026-06-17", "14:00", 60, None, "Farid Maya", "accepted"),
]


class MeetingCalendar:
    def __init__(self) -> None:
        self.meetings = {
            key: Meeting(key, title, day, start, minutes, room, guests.split(), response)
            for key, title, day, start, minutes, room, guests, response in SEED
        }
        self.seats = {"Atlas": 6, "Cedar": 10, "Forum": 40, "Nook": 3}

    def _get(self, meetingId: str) -> Meeting:
        if meetingId not in self.meetings:
            raise ValueError("invalid meetingId")
        return self.meetings[meetingId]

    def _brief(self, meetings: list[Meeting]) -> dict[str, Any]:
        shown = ("id", "title", "day", "start", "room", "myResponse")
        ordered = sorted(meetings, key=lambda m: (m.day, m.start))
        return {"meetings": [{key: getattr(m, key) for key in shown} for m in ordered]}

    def listMeetings(
        self, day: str | None = None, guest: str | None = None, room: str | None = None
    ) -> dict[str, Any]:
        """Return the agenda in time order.

        :param day: restrict to one day, YYYY-MM-DD
        :param guest: restrict to meetings with this person (first name)
        :param room: restrict to one room
        """
        found = [m for m in self.meetings.values() if not day or m.day == day]
        found = [m for m in found if not guest or guest.title() in m.guests]
        return self._brief([m for m in found if not room or m.room == room.title()])

    def findMeetings(self, keyword: str) -> dict[str, Any]:
        """Return the meetings whose title contains a keyword.

        :param keyword: matched in any case
        """
        return self._brief([m for m in self.meetings.values() if keyword.lower() in m.title.lower()])

    def openMeeting(self, meetingId: str) -> dict[str, Any]:
        """Return one meeting, including its length and guests.

        :param meetingId: four hex digits
        """
        return asdict(self._get(meetingId))

    def scheduleMeeting(self, title: str, day: str, start: str, minutes: int = 30) -> dict[str, Any]:
        """Put a new meeting in the calendar.

        :param title: shown in the agenda
        :param day: YYYY-MM-DD
        :param start: HH:MM, 24-hour
        :param minutes: its length
        """
        key = f"{max([0xFA00, *(int(k, 16) for k in self.meetings)]) + 1:x}"
        day, start = date.fromisoformat(day).isoformat(), time.fromisoformat(start).strftime("%H:%M")
        self.meetings[key] = Meeting(key, title, day, start, minutes, None, [], "accepted")
        return asdict(self.meetings[key])

    def moveMeeting(self, meetingId: str, day: str | None = None, start: str | None = None) -> dict[str, Any]:
        """Change the day, the start time or both.

        :param meetingId: four hex digits
        :param day: YYYY-MM-DD; unchanged if omitted
        :param start: HH:MM, 24-hour; unchanged if omitted
        """
        meeting = self._get(meetingId)
        day = date.fromisoformat(day or meeting.day).isoformat()
        meeting.start = time.fromisoformat(start or meeting.start).strftime("%H:%M")
        meeting.day = day
        return asdict(meeting)

    def setDuration(self, meetingId: str, minutes: int) -> dict[str, Any]:
        """Change how long a meeting lasts.

        :param meetingId: four hex digits
        :param minutes: the new total length
        """
        self._get(meetingId).minutes = minutes
        return self.openMeeting(meetingId)

    def cancelMeeting(self, meetingId: str) -> dict[str, str]:
        """Remove a meeting for everyone."""
        title = self._get(meetingId).title
        del self.meetings[meetingId]
        return {"cancelled": title}

    def rsvp(self, meetingId: str, response: Literal["accepted", "declined", "tentative"]) -> dict[str, Any]:
        """Say whether I will attend. The meeting stays in the calendar."""
        self._get(meetingId).myResponse = response
        return self.openMeeting(meetingId)

    def inviteGuests(self, meetingId: str, names: list[str]) -> dict[str, Any]:
        """Add people to a meeting.

        :param meetingId: four hex digits
        :param names: first names
        """
        meeting = self._get(meetingId)
        meeting.guests = sorted({*meeting.guests, *(name.title() for name in names)})
        return asdict(meeting)

    def removeGuest(self, meetingId: str, name: str) -> dict[str, Any]:
        """Take one person off a meeting."""
        meeting = self._get(meetingId)
        if name.title() not in meeting.guests:
            raise ValueError("not a guest")
        meeting.guests.remove(name.title())
        return asdict(meeting)

    def roomSizes(self) -> dict[str, int]:
        """Return the number of seats in each room."""
        return dict(self.seats)

    def bookRoom(self, meetingId: str, room: str) -> dict[str, Any]:
        """Hold a meeting in a room, giving up any room it had."""
        if room.title() not in self.seats:
            raise ValueError("invalid room")
        self._get(meetingId).room = room.title()
        return self.openMeeting(meetingId)
