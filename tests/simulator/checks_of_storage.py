"""Whichever write was the last before a crash, the store held the whole run and nothing more."""

import json


def _moments(job):
    """Each accepted record, with the parts and the number of events that the store then had."""
    parts, events = {}, 0
    for _, _, write in job.writes:
        if write.events:
            events = max(events, write.first_event + len(write.events))
        if (record := write.record) is not None and not record.is_over:
            parts = {name: data for name, data in (parts | (write.parts or {})).items() if data}
            yield record, parts, events


def heads_have_their_parts(world, job):
    for record, parts, events in _moments(job):
        layout = json.loads(record.data).get("layout") or {"events": 0, "lists": {}}
        if world.has("whole_checkpoints") and (parts or layout["events"]):
            yield f"revision {record.revision} is in parts, which its store does not keep"
        if layout["events"] > events:
            yield f"revision {record.revision} needs {layout['events']} events, and had {events}"
        needed = {f"{name}/{n}" for name, length in layout["lists"].items() for n in range(length)}
        needed |= {file for name in needed & parts.keys() for file in _files(parts[name])}
        if odd := needed ^ parts.keys():
            yield f"revision {record.revision} lacks these parts, or left them: {sorted(odd)}"


def pauses_are_stored_as_given(world, job):
    """The messages of each pause that a caller was given are those of a stored pause."""
    stored = [
        _messages(json.loads(record.data), parts, job.before)
        for record, parts, _ in _moments(job)
        if record.status == "paused"
    ]
    for outcome in (stretch.outcome for stretch in job.stretches.values()):
        if world.store and outcome and outcome.pending and outcome.persisted:
            given = [message.content for message in outcome.messages]
            if not any(each == given[: len(each)] for each in stored):
                yield "no stored pause has the messages that its caller was given"


def _files(part):
    files = json.loads(part).get("files", {}) if part.startswith(b'{"message"') else {}
    return [file["data"] for each in files.values() for file in each]


def _messages(head, parts, earlier):
    if "layout" not in head:
        return [message["content"] for message in head["state"]["messages"]]
    count = head["layout"]["lists"].get("messages", 0)
    found = (parts.get(f"messages/{n}") for n in range(count))
    inherited = [message.content for message in earlier[: head["layout"].get("inherited", 0)]]
    return inherited + [part and json.loads(part)["message"]["content"] for part in found]
