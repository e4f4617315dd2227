"""A science teacher's gradebook, keyed by school e-mail address (model-written)."""

from dataclasses import asdict, dataclass, field
from datetime import date
from typing import Any, Literal

Assessment = Literal["quiz", "lab", "exam"]
# fmt: off
PUPILS = [
    ("aosei", "Amara Osei", "9A", 82, 90, 77, 0),
    ("bkovac", "Ben Kovac", "9A", 58, 64, 49, 4),
    ("cwu2", "Celia Wu", "9A", 95, 93, 98, 0),
    ("dmoran", "Declan Moran", "9A", 71, None, 66, 2),
    ("ehaddad", "Esme Haddad", "9A", 67, 72, 70, 1),
    ("spatel", "Sam Patel", "9A", 74, 80, 73, 0),
    ("fnyberg", "Freya Nyberg", "9B", 88, 85, 91, 1),
    ("gtorres", "Gael Torres", "9B", 45, 55, 42, 7),
    ("hito", "Haru Ito", "9B", None, 78, 81, 3),
    ("ibloom", "Isla Bloom", "9B", 79, 83, 68, 0),
    ("sreyes", "Sam Reyes", "9B", 62, 69, 60, 2),
    ("jabara", "Jude Abara", "9C", 90, 87, 84, 0),
    ("kdoyle4", "Kira Doyle", "9C", 53, None, 57, 5),
    ("lmarsh", "Leo Marsh", "9C", 76, 74, None, 1),
    ("mzaman", "Mina Zaman", "9C", 84, 91, 89, 0),
    ("npike", "Nico Pike", "9C", 69, 61, 63, 2),
]
# fmt: on


@dataclass
class Student:
    email: str
    name: str
    section: str
    quiz: int | None = None
    lab: int | None = None
    exam: int | None = None
    absences: int = 0
    comment: str = ""
    letters_home: int = 0
    extensions: dict[str, str] = field(default_factory=dict)


class Gradebook:
    def __init__(self) -> None:
        self.students = {f"{p[0]}@elm.example": Student(f"{p[0]}@elm.example", *p[1:]) for p in PUPILS}
        self.weights = {"quiz": 0.2, "lab": 0.3, "exam": 0.5}

    def _student(self, email: str) -> Student:
        if email.lower() not in self.students:
            raise LookupError(f"{email} is not the address of an enrolled student; consult the roster.")
        return self.students[email.lower()]

    def _section(self, section: str) -> str:
        if section.upper() not in ("9A", "9B", "9C"):
            raise ValueError("The sections are 9A, 9B and 9C.")
        return section.upper()

    def _assessment(self, assessment: str) -> str:
        if assessment not in self.weights:
            raise ValueError("The assessments are quiz, lab and exam.")
        return assessment

    def view_class_roster(self, section: str | None = None) -> str:
        """Return students, marks and absences as CSV. A blank mark is work not handed in.

        Parameters
        ----------
        section : str, optional
            9A, 9B or 9C. All sections by default.
        """
        columns = ("email", "name", "section", "quiz", "lab", "exam", "absences")
        lines = [",".join(columns)]
        for student in self.students.values():
            if not section or student.section == self._section(section):
                values = [getattr(student, column) for column in columns]
                lines.append(",".join("" if value is None else str(value) for value in values))
        return "\n".join(lines)

    def view_student_record(self, student_email: str) -> dict[str, Any]:
        """Return one student's full record."""
        return asdict(self._student(student_email))

    def weigh_final_grade(self, student_email: str) -> float:
        """Return the weighted average, counting missing work as zero. Nothing is stored."""
        student = self._student(student_email)
        return round(sum((getattr(student, name) or 0) * w for name, w in self.weights.items()), 1)

    def enter_assessment_score(self, student_email: str, assessment: Assessment, score: int) -> str:
        """Enter or overwrite a mark.

        Parameters
        ----------
        score : int
            From 0 to 100.
        """
        student = self._student(student_email)
        if not 0 <= score <= 100:
            raise ValueError("A score is between 0 and 100.")
        setattr(student, self._assessment(assessment), score)
        return f"Saved: {student.name}, {assessment}, {score}"

    def grant_deadline_extension(self, student_email: str, assessment: Assessment, new_deadline: str) -> str:
        """Give one student longer for an assessment.

        Parameters
        ----------
        new_deadline : str
            An ISO date.
        """
        student = self._student(student_email)
        student.extensions[self._assessment(assessment)] = date.fromisoformat(new_deadline).isoformat()
        return f"Saved: {student.name}, {assessment} due {new_deadline}"

    def tally_absence(self, student_email: str) -> str:
        """Add one to a student's absences."""
        student = self._student(student_email)
        student.absences += 1
        return f"Saved: {student.name}, {student.absences} absences"

    def report_card_comment(self, student_email: str, comment: str) -> str:
        """Replace the comment that is printed on the report card."""
        student = self._student(student_email)
        student.comment = comment
        return f"Saved: {student.name}, comment"

    def send_letter_home(self, student_email: str) -> str:
        """Send the standard letter of concern to a student's guardians."""
        student = self._student(student_email)
        student.letters_home += 1
        return f"Sent: guardians of {student.name}"

    def transfer_to_section(self, student_email: str, section: str) -> str:
        """Move an enrolled student to another section."""
        student = self._student(student_email)
        student.section = self._section(section)
        return f"Saved: {student.name}, {student.section}"

    def enrol_new_student(self, student_email: str, full_name: str, section: str) -> str:
        """Add a student who is not yet in the gradebook."""
        email = student_email.lower()
        if email in self.students:
            raise ValueError(f"{email} is already enrolled.")
        self.students[email] = Student(email, full_name, self._section(section))
        return f"Enrolled: {full_name}, {section.upper()}"
