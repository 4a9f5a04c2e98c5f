"""Every fixed size and time. docs/limits.md says what happens past each."""

from typing import Final

PROMPT_CHARS: Final = 10_000_000
RESULT_CHARS: Final = 50_000
TABLE_CELLS: Final = 50_000
"""Of a larger table or array only both ends are read, since a result could not hold more."""
LAZY_ITEMS: Final = 100_000
LAZY_CHARS: Final = 10_000_000
"""What the generators and awaitables in one result may give."""
RESULT_END_CHARS: Final = 10_000
"""How much of a result that is cut comes from its end."""
IMAGE_BYTES: Final = 20_000_000
IMAGES_PER_MESSAGE: Final = 100
DOCUMENT_BYTES: Final = 20_000_000
DOCUMENT_NAME_CHARS: Final = 200
DOCUMENTS_PER_MESSAGE: Final = 20
ARGUMENT_CHARS: Final = 1_000_000
ARGUMENT_DEPTH: Final = 64
INLINE_ARGUMENT_CHARS: Final = 30_000
"""If the calls of one reply have more, they are validated in a thread."""
MENDED_PARTS: Final = 5_000
"""Arguments or an answer with more objects and arrays are not searched for slips."""
CALLS_PER_REPLY: Final = 1_000
UNREAD_TELLS: Final = 100
CHARS_PER_TOKEN: Final = 4
"""For estimates, where a provider has not counted."""
REPORT_TOKENS: Final = 150
"""What to keep back for the request for a report and a short answer to it."""
TOKENS_PER_IMAGE: Final = 1_600
TOKENS_PER_PAGE: Final = 2_500
"""Of a PDF, for which providers read both the text and a picture of the page."""

PROGRESS_CHARS: Final = 1_000
PROGRESS_BURST: Final = 100
"""How many reports of progress one call may make at once."""
PROGRESS_PER_SECOND: Final = 10

SLICE_CHARS: Final = 8_000
"""About how much text is searched for redaction in one pass of the event loop."""
HURRIED_CHARS: Final = 20_000
"""How much is still searched for a run that is stopping."""

CORRECTIONS: Final = 3
"""Unusable replies in a row that the model may correct."""
REWRITES: Final = 8
"""Times that hooks may change one call."""

THREADS_PER_FUNCTION: Final = 256
THREADS: Final = 2_048
PROCESSES_PER_TOOL: Final = 32

AGENTS_BY_OWNER: Final = 1_000
"""The pairs of name and owner for which a runtime remembers the agent that it last started."""
AGENTS_OF_WAITING_RUNS: Final = 10_000
"""The paused or queued runs in a store whose own agents a runtime keeps alive."""

WRITES_TO_RETRY: Final = 20_000
FLUSH_SECONDS: Final = 0.25
"""How long events wait for company before they go to the ledger."""
POLL_SECONDS: Final = 0.2
"""How often a host with live runs looks in the store for cancels."""

HALTS: Final = 1_000
"""Of those with an owner, and again of those without."""
HALTS_OF_AN_OWNER: Final = 50
HALT_REASON_CHARS: Final = 2_000
HALT_SECONDS: Final = 0.25
"""How long a host goes by the halts that it has read. `halt` and `lift` wait that long."""
HALT_READ_SECONDS: Final = 1.0
"""How long a new run waits for that read, before it goes by the last one."""

HOLD_SECONDS: Final = 3_600
"""The longest that a call holds its reservation of a spend limit before it counts as spent."""

WAIT_SECONDS: Final = 100 * 365 * 86_400
EARLY_ANSWER_SECONDS: Final = 10.0
"""How long an answer or a decision waits for its run to pause."""

PAUSE_SECONDS: Final = 120
"""The longest that one refusal holds back all the calls to a model."""
REFUSING_SECONDS: Final = 5
"""How long a provider may refuse every call before its refusals count as failures."""
FREE_REFUSALS: Final = 8
"""How often one attempt may be refused while others are served, before that counts as a failure."""

GRACE_SECONDS: Final = 0.02
"""The wait for work in flight at the deadline. Each closing stage then gets half as long."""
CLOSING_SECONDS: Final = 10.0
"""The wait for a store operation, or for a hook while the run is stopping."""
DEADLINE_SECONDS: Final = 0.1
"""How late an outcome may be. Code that holds the event loop for longer is named in the trace."""

LISTED_EFFECTS = 100
"""Effects that a conversation is told of by a notice, after one run."""
LISTED_EFFECT_CHARS = 1_000
"""How much of each one's arguments it is told."""
