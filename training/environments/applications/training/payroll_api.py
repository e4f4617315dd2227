"""A client of a payroll provider's API, with simplified tax rates (model-written)."""

from typing import Any, Literal, TypedDict

STAFF = {"Ines Carvalho": 4107, "Tobias Renner": 4122, "Amara Diallo": 4159, "Colm Feeney": 4186}


class Shift(TypedDict):
    date: str
    hours: float


class Payroll:
    def __init__(self) -> None:
        self.payments: list[dict[str, Any]] = []
        self.timesheets: list[dict[str, Any]] = []
        self.pensions: dict[str, dict[str, Any]] = {}

    def employee_lookup(self, name: str) -> list[dict[str, Any]]:
        """Find employee numbers by name."""
        return [{"name": n, "employee": number} for n, number in STAFF.items() if name.lower() in n.lower()]

    def net_pay_estimate(
        self,
        annual_gross: float,
        country: str,
        period: Literal["week", "month", "year"] = "month",
        pension_rate: float = 0.0,
        dependants: int = 0,
        student_loan: bool = False,
    ) -> dict[str, Any]:
        """Calculate take-home pay, in local currency.

        Args:
            annual_gross (float): Yearly salary before tax.
            country (str): ISO alpha-2 code, e.g. GB.
            period (str): What the result covers.
            pension_rate (float): Employee's contribution as a decimal (4% = 0.04).
        """
        taxable = annual_gross * (1 - pension_rate)
        rate = 0.2 + sum(map(ord, country.upper())) % 13 / 100 - 0.015 * dependants + 0.04 * student_loan
        return {
            "net": round(taxable * (1 - rate) / {"week": 52, "month": 12, "year": 1}[period]),
            "per": period,
        }

    def payment_add(
        self,
        employee: int,
        amount: float,
        kind: Literal["bonus", "commission", "reimbursement", "back_pay"],
        currency: str | None = None,
        pay_date: str | None = None,
        gross_up: bool = False,
    ) -> dict[str, str]:
        """Schedule a one-off payment.

        Args:
            employee (int): Employee number.
            currency (str): ISO 4217 code. Defaults to the contract's.
            pay_date (str): ISO 8601 date. Defaults to the next pay run.
            gross_up (bool): The company covers the tax.
        """
        if amount <= 0:
            raise ValueError("amount must be positive")
        terms = {"currency": currency, "pay_date": pay_date, "gross_up": gross_up}
        self.payments.append({"employee": employee, "amount": amount, "kind": kind} | terms)
        return {"payment": f"PAY-{260 + len(self.payments)}"}

    def timesheet_submit(
        self, employee: int, shifts: list[Shift], multiplier: float = 1.0, cost_centre: str | None = None
    ) -> dict[str, float]:
        """Record hours worked.

        Args:
            shifts (list): One for each day, with an ISO 8601 date.
            multiplier (float): Applied to the hourly rate (time and a half = 1.5).
        """
        shifts = sorted(shifts, key=lambda shift: shift["date"])
        sheet = {"employee": employee, "shifts": shifts, "multiplier": multiplier, "cost_centre": cost_centre}
        self.timesheets.append(sheet)
        return {"hours_recorded": sum(shift["hours"] for shift in shifts)}

    def pension_update(
        self,
        employee: int,
        employee_rate: float | None = None,
        employer_rate: float | None = None,
        fund: Literal["cautious", "balanced", "growth", "ethical"] | None = None,
        effective: str | None = None,
    ) -> str:
        """Change a pension. Omitted fields are kept.

        Args:
            employee_rate (float): Decimal share of salary, 0 to 0.4.
            employer_rate (float): Decimal share of salary, 0 to 0.15.
            effective (str): ISO 8601 date. Defaults to at once.
        """
        if not (0 <= (employee_rate or 0) <= 0.4 and 0 <= (employer_rate or 0) <= 0.15):
            raise ValueError("employee_rate is 0 to 0.4, and employer_rate 0 to 0.15")
        given = {"employee": employee_rate, "employer": employer_rate, "fund": fund, "effective": effective}
        self.pensions.setdefault(str(employee), {}).update({k: v for k, v in given.items() if v is not None})
        return "ok"
