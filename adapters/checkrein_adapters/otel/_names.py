"""Every attribute and instrument. The GenAI conventions still change, so they are all here."""

from typing import Final

from opentelemetry.metrics import Histogram, Meter
from opentelemetry.util.types import AttributeValue

Attributes = dict[str, AttributeValue]

INVOKE_AGENT: Final = "invoke_agent"
CHAT: Final = "chat"
EXECUTE_TOOL: Final = "execute_tool"

OPERATION: Final = "gen_ai.operation.name"
AGENT: Final = "gen_ai.agent.name"
CONVERSATION: Final = "gen_ai.conversation.id"
PROVIDER: Final = "gen_ai.provider.name"
MODEL: Final = "gen_ai.request.model"
INPUT_TOKENS: Final = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS: Final = "gen_ai.usage.output_tokens"
CACHED_TOKENS: Final = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITTEN_TOKENS: Final = "gen_ai.usage.cache_creation.input_tokens"
FINISH_REASONS: Final = "gen_ai.response.finish_reasons"
TOKEN_TYPE: Final = "gen_ai.token.type"
TOOL: Final = "gen_ai.tool.name"
CALL_ID: Final = "gen_ai.tool.call.id"
ERROR: Final = "error.type"

INPUT: Final = "gen_ai.input.messages"
OUTPUT: Final = "gen_ai.output.messages"
ARGUMENTS: Final = "gen_ai.tool.call.arguments"
RESULT: Final = "gen_ai.tool.call.result"

STOP_REASON: Final = "checkrein.stop_reason"
LIMIT: Final = "checkrein.limit"
TURN: Final = "checkrein.turn"
ATTEMPT: Final = "checkrein.attempt"
COST: Final = "checkrein.cost"
ESTIMATED: Final = "checkrein.estimated"
EFFECT: Final = "checkrein.effect"
STATUS: Final = "checkrein.status"
RATE_LIMITED: Final = "checkrein.rate_limited"

_SECONDS = [0.01 * 2**power for power in range(17)]
_TOKENS = [4**power for power in range(14)]


class Instruments:
    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, about: str) -> Histogram:
            bounds = _SECONDS if unit == "s" else _TOKENS
            return meter.create_histogram(
                name, unit, about, explicit_bucket_boundaries_advisory=bounds
            )

        self.stops = meter.create_counter("checkrein.runs", "{run}", "Runs that paused or ended")
        self.live = meter.create_up_down_counter(
            "checkrein.runs.live", "{run}", "Runs that are running or queued"
        )
        self.cost = meter.create_counter("checkrein.cost", "", "What models and tools cost")
        self.abandoned = meter.create_counter(
            "checkrein.workers.abandoned", "{worker}", "Tools, hooks and models given up on"
        )
        self.tokens = histogram("gen_ai.client.token.usage", "{token}", "Tokens of a model call")
        self.waits = histogram("checkrein.model.wait", "s", "A wait under a model's rate limit")
        self.seconds = {
            INVOKE_AGENT: histogram("gen_ai.invoke_agent.duration", "s", "A run, up to a stop"),
            CHAT: histogram("gen_ai.client.operation.duration", "s", "A model call"),
            EXECUTE_TOOL: histogram("gen_ai.execute_tool.duration", "s", "A tool call"),
        }
