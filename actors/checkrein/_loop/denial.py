"""What a hook kept from the model must not reach it with the next turn of the conversation."""

from msgspec.structs import replace

from checkrein._loop.state import State

_WITHHELD = {
    False: "The call succeeded, but its result is withheld.",
    True: "The call did not succeed, and its result is withheld.",
}


def drop_unseen(state: State) -> None:
    """A hook does not say which part it objects to, so all that is new to the model goes."""
    messages = state.messages
    if state.is_direct and not any(call.fingerprint for call in state.batch):
        messages.clear()  # its call is its prompt
    first = len(messages)
    while first > state.task[0] and messages[first - 1].role != "assistant":
        first -= 1
    messages[first:] = [
        replace(message, content=_WITHHELD[message.failed], images=(), documents=())
        for message in messages[first:]
        if message.role == "tool"
    ]
