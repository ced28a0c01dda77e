"""Currencies, as a sign or a code beside a number. Pure."""

import re
from collections.abc import Iterable

_NAMES = {
    "€": "EUR", "EURO": "EUR", "EUROS": "EUR", "£": "GBP", "₹": "INR", "₩": "KRW", "₽": "RUB", "₺": "TRY", "₪": "ILS",
    "US$": "USD", "CA$": "CAD", "C$": "CAD", "A$": "AUD", "AU$": "AUD", "NZ$": "NZD", "S$": "SGD", "HK$": "HKD",
    "R$": "BRL", "ZŁ": "PLN", "KČ": "CZK", "RMB": "CNY", "元": "CNY", "円": "JPY", "FR": "CHF",
    "DOLLAR": "$", "DOLLARS": "$",
}  # fmt: skip
# A sign that several currencies share stays a sign, until a code says which it is.
_SHARED = {
    "$": ("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "TWD", "MXN", "ARS", "CLP", "COP"),
    "¥": ("JPY", "CNY"),
    "KR": ("SEK", "NOK", "DKK", "ISK"),
}
_KNOWN = {*_NAMES.values(), *_SHARED, *(code for codes in _SHARED.values() for code in codes)}
_KNOWN |= {"AED", "HUF", "IDR", "MYR", "RON", "SAR", "THB", "UAH", "VND", "ZAR"}


def known_currency(text: str) -> str:
    """Empty for any other text."""
    spelled = text.strip(" .").upper()
    return _NAMES.get(spelled, spelled if spelled in _KNOWN else "")


def named_currency(text: str) -> str:
    """Of a cell that holds nothing but a currency, which may be an organisation's own, such as credits."""
    named = {known_currency(part) for part in re.split(r"[\s()]+", text)} - {""}
    if named:
        return one_currency(named)
    if not re.fullmatch(r"[^\d,;]{0,24}", text):
        raise ValueError(f"{text!r} is not a currency; write it like EUR")
    return text.upper()


def one_currency(currencies: Iterable[str]) -> str:
    """Raises ValueError if they differ. Empty if none is named."""
    named = {*currencies} - {""}
    named -= {sign for sign, codes in _SHARED.items() if named.intersection(codes)}
    if len(named) > 1:
        raise ValueError(f"the currencies {' and '.join(sorted(named))} are mixed; give every price in one")
    return next(iter(named), "")
