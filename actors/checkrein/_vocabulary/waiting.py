"""How a tool waits for something outside the run, and how that is answered."""

from msgspec import Struct

from checkrein._vocabulary import limits
from checkrein._vocabulary.budget import require_amount
from checkrein._vocabulary.conversation import Document, Image
from checkrein._vocabulary.decisions import require_name


class Wait(Struct, frozen=True):
    """Returned by a tool: the run pauses until an `Answer` gives the call its result."""

    reason: str = ""
    """Shown to whoever is to answer, as `PendingCall.reason`."""
    seconds: float | None = None
    """After this long, `Runtime.recover` has the run go on without an answer."""
    is_question: bool = True
    """`False` for a job or a delay: a chat does not take its user's words for the result."""

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str):
            raise TypeError(f"Wait's reason must be text, not {type(self.reason).__name__}")
        if not isinstance(self.is_question, bool):
            raise TypeError(f"Wait's is_question must be True or False, not {self.is_question!r}")
        if self.seconds is not None:
            require_amount("Wait.seconds", self.seconds)
            if self.seconds > limits.WAIT_SECONDS:
                raise ValueError(f"Wait.seconds must be at most {limits.WAIT_SECONDS}")


class _Answer(Struct, frozen=True):
    call_id: str
    result: object


class Answer(_Answer, frozen=True, kw_only=True):
    """The result of a call that returned `Wait`: anything that a tool could have returned."""

    by: str
    fingerprint: str | None = None
    """Kept in `InputReceived`, to tell a repeat of the request that brought it from another."""

    def __post_init__(self) -> None:
        require_name(self.by)
        if not isinstance(self.fingerprint, str | None):
            raise TypeError(f"`fingerprint` must be text, not {type(self.fingerprint).__name__}")
        if self.fingerprint and not (
            len(self.fingerprint) <= 200 and self.fingerprint.isprintable()
        ):
            raise ValueError("`fingerprint` must be at most 200 printable characters")
        if not isinstance(self.call_id, str):
            raise TypeError(f"`call_id` must be text, not {type(self.call_id).__name__}")


class Received(Struct, frozen=True):
    """What ends a wait: an `Answer` as the model would read it, or the timer. It is stored."""

    call_id: str
    content: str
    by: str | None = None
    """`None` for the timer."""
    is_json: bool = False
    images: tuple[Image, ...] = ()
    documents: tuple[Document, ...] = ()
    fingerprint: str | None = None
