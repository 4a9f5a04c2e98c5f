"""What can go wrong with a report. Each scenario has a street of its own."""

from enum import Enum


class Scenario(Enum):
    GOOD = "all goes well", "Kraal Street"
    ENDLESS = "endless calls", "Long Road"
    LOOP = "repeat loop", "Mill Lane"
    CREWS_DOWN = "crew system down", "Quarry Hill"
    FORBIDDEN = "forbidden tool", "Market Square"
    HUNG = "hung tool", "Marsh Way"
    WRITE_TIMEOUT = "write times out", "Ferry Street"
    CANCEL = "operator cancels", "Orchard Close"
    DECLINE = "approval declined", "Chapel Row"

    def __init__(self, title: str, street: str) -> None:
        self.title = title
        self.street = street

    @property
    def report(self) -> str:
        return f"A water main has burst on {self.street}."

    @classmethod
    def of(cls, text: str) -> "Scenario":
        """The scenario whose street `text` names. Anywhere else, all goes well."""
        text = text.lower()
        return next((scenario for scenario in cls if scenario.street.lower() in text), cls.GOOD)
