"""Labels thousands of reviews under a rate limit, with a progress bar.

    python batch.py
    python batch.py --model anthropic:claude-haiku-4-5 --count 20

Press Ctrl-C and give the same command again: it picks up where it stopped.
"""

import argparse
import contextlib
import getpass
import json
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import anyio
from rich.progress import MofNCompleteColumn, Progress

from checkrein import Agent, Runtime
from checkrein.models import ModelRequest, Rate
from checkrein.testing import ScriptedModel
from checkrein_adapters.models import model_from


@dataclass
class Label:
    mood: Literal["happy", "unhappy"]


def load_reviews(count: int) -> dict[int, str]:
    """Stands in for your data. Each prompt has an id that stays the same from run to run."""
    texts = "works well", "arrived broken", "is just what I wanted"
    return {number: f"Order {number} {texts[number % 3]}." for number in range(count)}


def script(request: ModelRequest) -> str:
    return json.dumps({"mood": "unhappy" if "broken" in request.messages[0].content else "happy"})


def load_labels(results: Path) -> dict[int, str]:
    lines = results.read_text().splitlines() if results.exists() else []
    return {row["id"]: row["mood"] for row in map(json.loads, lines)}


async def label(agent: Agent[Label], reviews: dict[int, str], results: Path) -> None:
    done = load_labels(results)
    ids = [number for number in reviews if number not in done]
    print(f"{len(ids)} of {len(reviews)} reviews are left to label. The labels go to {results}")

    # With buffering=1 each line is written at once, so even a kill loses only the runs under way.
    with (
        results.open("a", buffering=1) as file,
        Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress,
    ):
        bar = progress.add_task("Labelling", total=len(reviews), completed=len(reviews) - len(ids))
        prompts = (reviews[number] for number in ids)
        async with Runtime() as runtime, runtime.map(agent, prompts, concurrency=50) as outcomes:
            async for index, outcome in outcomes:  # in the order in which they end
                if outcome.output is None:  # nothing is written, so the next run tries it again
                    print(f"Review {ids[index]}: {outcome.reason}: {outcome.detail}")
                else:
                    file.write(json.dumps({"id": ids[index], "mood": outcome.output.mood}) + "\n")
                    progress.advance(bar)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", help="a real model, such as openai:NAME or anthropic:NAME")
    parser.add_argument("--count", type=int, default=2_000, help="reviews to label (2,000)")
    parser.add_argument("--rate", type=int, help="requests a second (5, or 700 for the script)")
    parser.add_argument("--results", type=Path, help="the file of labels (a temporary one)")
    options = parser.parse_args()

    model = model_from(options.model) if options.model else ScriptedModel(script)
    # Calls queue to stay within this. If the provider answers 429 all the same, they slow down.
    model.rate = Rate(requests=options.rate or (5 if options.model else 700), seconds=1)
    agent = Agent("labeller", model=model, instructions="Label the review.", output=Label)

    name = quote(f"labels-{getpass.getuser()}-{model.name}.jsonl", safe="")
    results = options.results or Path(tempfile.gettempdir(), name)
    reviews = load_reviews(options.count)
    with contextlib.suppress(KeyboardInterrupt):
        anyio.run(label, agent, reviews, results)

    labels = load_labels(results)
    if missing := reviews.keys() - labels.keys():
        sys.exit(f"{len(missing)} reviews have no label yet. Run this again to go on.")
    print(f"Done: {dict(sorted(Counter(labels.values()).items()))}. Delete the file to start over.")


if __name__ == "__main__":
    main()
