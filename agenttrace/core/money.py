"""Money is a whole number of picodollars, and a `Decimal` of dollars wherever users meet it.

Every published price is a whole number of picodollars a token, so sums and splits are exact,
and a host that changes its `decimal` context cannot round them.
"""

from decimal import Context, Decimal, InvalidOperation
from typing import TypeAlias

Money: TypeAlias = int
Dollars: TypeAlias = Decimal | int | float | str

DOLLAR: Money = 10**12
_CONTEXT = Context(prec=60)


def parse_usd(value: Dollars, name: str = "usd") -> Money:
    """Read an amount that a user typed, such as `0.5`, `"0.50"` or `"$5"`."""
    try:
        amount = Decimal(str(value).strip().removeprefix("$"))
    except InvalidOperation:
        amount = Decimal("NaN")
    if not amount.is_finite():
        raise ValueError(f"{name} must be a number of dollars such as 0.50, not {value!r}")
    if not 0 <= amount <= 10**12:
        problem = "cannot be negative" if amount < 0 else "is too large"
        raise ValueError(f"{name} {problem}: {value!r}")
    return int(_CONTEXT.multiply(amount, DOLLAR))


def usd_text(amount: Money) -> str:
    """The exact amount in dollars, with no exponent and no trailing zeros."""
    whole, part = divmod(abs(amount), DOLLAR)
    return f"{'-' if amount < 0 else ''}{whole}.{part:012d}".rstrip("0").rstrip(".")


def usd(amount: Money) -> Decimal:
    return Decimal(usd_text(amount))


def show_usd(amount: Money | None) -> str:
    """An amount for people: rounded, but never to zero, and never zero when it is unknown."""
    if amount is None:
        return "unknown"
    dollars = amount / DOLLAR
    if amount == 0 or abs(dollars) >= 1:
        return f"${dollars:,.2f}"
    if abs(dollars) < 0.0001:
        return "<$0.0001"
    return "$" + f"{dollars:.4f}".removesuffix("00")
