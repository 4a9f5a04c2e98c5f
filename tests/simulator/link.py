"""One host's unreliable way to the store, and the record of what really landed there."""

import inspect
import math

from checkrein import Store
from checkrein.stores import StoreError, StoreUnavailable
from simulator import conversations, erasure, halts

_IN_AN_OUTAGE = (*["fail_before"] * 8, "fail_after", "land_late")
_PASSING = (StoreUnavailable, StoreUnavailable, ConnectionResetError, TimeoutError)
_LASTING = (StoreError, OSError)
_ROUTINE = ("renew", "cancels", "tells", "answer_tell", "expiring", "orphans", "halts")


class Link(Store):
    """Until its host is open it has no faults, as a runtime that cannot open has no runs."""

    def __init__(self, world, host):
        self._world, self._host = world, host
        self.down_until = 0.0

    def news(self, subject):
        world = self._world
        return (world.store if world.has("news") and not world.database else super()).news(subject)

    async def _pass(self, name, *args, **kwargs):
        world, host = self._world, self._host
        if not (host and host.opened.is_set()) or _is_for_bystanders(world, name, args):
            return await self._land(name, args, kwargs)
        routine = name in _ROUTINE and not (name == "halts" and world.has("halts"))
        site = _site(name, args)
        if site == "at_pause":
            record = args[0][0].record
            job = world.job_of(record.owner, record.agent)
            job.pauses.append(world.now())
            job.expiries.setdefault(record.expires_at, (world.loop.now, host))
        if site == "at_intent" and halts.is_welcome(world):
            world.halt(host, world.rng.choice((None, args[0][0].intent.tool)))
            await world.sleep(0.08)
        mishap = world.rng.choice(_IN_AN_OUTAGE) if world.loop.now < self.down_until else None
        mishap = mishap or world.mishap(
            "store", 2 if world.aims_at(site) else 0.1 if routine else 0.25
        )
        if mishap:
            host.troubles.append(trouble := [world.loop.now, math.inf])
        try:
            if not routine:
                await world.moment(site)
            if mishap == "land_late":
                world.late_writes += 1
                world.loop.spawn(world.store, self._land_late, name, args, kwargs)
            if mishap == "swallow":
                await world.misbehave(mishap)
            await self._suffer(mishap, "slow", "hang_before", "fail_before", "land_late")
            result = await self._land(name, args, kwargs)
            await self._suffer(mishap, None, "hang_after", "fail_after")
            if not routine:
                await world.moment(site)
        finally:
            if mishap:
                trouble[1] = world.loop.now
        self._note_heard(name, args, result)
        return result

    async def _suffer(self, mishap, slow, hang, *failures):
        world = self._world
        if mishap is None:
            return
        if mishap == slow:
            await world.sleep(world.rng.choice((0.03, 0.3)))
        elif mishap == hang:
            await world.hang()
        elif mishap in failures:
            lasts = world.has("lasting_errors") and world.chance(0.8)
            self._host.met_lasting_error |= lasts
            kind = world.rng.choice(_LASTING if lasts else _PASSING)
            world.fault(f"store raises {kind.__name__}")
            raise kind("no connection" if issubclass(kind, StoreError) else world.text("reset"))

    async def _land_late(self, name, args, kwargs):
        """The caller has had an error, but its request was on its way."""
        await self._world.sleep(self._world.rng.choice((0, 0.01, 0.3)))
        await self._land(name, args, kwargs)
        self._world.late_writes -= 1

    async def _land(self, name, args, kwargs):
        world = self._world
        if name == "erase":
            await erasure.note_landing(world, *args)
        elif name == "halt":
            halts.note_landing(world, *args)
        elif name == "reserve" and args[0].startswith("quota"):
            world.accounts[args[0]] = None
        result = await world.ask_store(self._host, name, *args, **kwargs)
        if name == "write":
            for write, receipt in zip(args[0], result, strict=True):
                if write.run_id not in world.bystanders:
                    self._note_write(write, receipt)
                    if receipt.accepted and write.record and world.has("conversation"):
                        await conversations.note_record(world, write.record)
        elif _is_for_bystanders(world, name, args):
            pass
        elif name == "claim":
            world.say("store: claim", args[0], "gives token", result)
            if result is not None:
                job = world.job_with(args[0])
                job.wakings += [(world.now(), self._host)] if job.status == "paused" else []
                job.losers += [job.holder] if job.status == "running" and job.holder else []
                job.holder, job.status = self._host if args[2] else None, "running"
                job.excuses.add("claimed")
                job.claims.append((world.now(), self._host))
        elif name not in _ROUTINE:
            if name == "request_cancel" and result:
                job = world.job_with(args[0].run_id)
                job.cancel_left = min(job.cancel_left, world.now())
            world.show(f"the store's {name}", args, self._host)
            if name != "load":
                world.say(f"store: {name}", *args[:1])
        return result

    def _note_write(self, write, receipt):
        world, record, intent = self._world, write.record, write.intent
        is_over = any(job.endings for job in world.jobs.values() if job.run_id == write.run_id)
        is_kept = record and any(  # a pause that was claimed, and put back as it was
            earlier.record and earlier.record.data == record.data
            for job in world.jobs.values()
            if job.run_id == write.run_id and record.status == "paused"
            for _, _, earlier in job.writes
        )
        is_old = (is_over and receipt.accepted) or is_kept
        world.show("the store, which had it" if is_old else "the store", write, self._host)
        world.say("store:", write, "accepted" if receipt.accepted else "REFUSED")
        if not receipt.accepted:
            return
        job = world.job_of(record.owner, record.agent) if record else world.job_with(write.run_id)
        if any(b'"input_received"' in line and b'"by":null' in line for line in write.events):
            world.counts["timer runs out"] += 1
        job.writes.append((world.now(), self._host, write))
        job.run_id, job.holder = write.run_id, self._host if write.host else None
        if record is not None:
            job.status = record.status
            if record.status in ("ended", "expired"):
                job.endings.append(record.reason)
                job.closed = min(job.closed, world.now())
        if intent is not None and not (receipt.cancel or receipt.earlier or receipt.halt):
            job.intents.append((world.now(), self._host))
            job.intended.append((world.now(), intent))
        if receipt.halt:
            world.counts["intent refused for a halt"] += 1

    def _note_heard(self, name, args, result):
        if name in ("halt", "halts"):
            halts.note_heard(self._world, self._host, args if name == "halt" else result)
        if name == "cancels":
            run_ids = [request.run_id for request in result]
        elif name == "write":
            run_ids = [w.run_id for w, got in zip(args[0], result, strict=True) if got.cancel]
        else:
            return
        for run_id in (each for each in run_ids if each not in self._world.bystanders):
            self._world.job_with(run_id).cancel_heard.setdefault(self._host, self._world.now())


def _is_for_bystanders(world, name, args):
    if not (world.bystanders and args):
        return False
    if name == "write":
        return all(write.run_id in world.bystanders for write in args[0])
    return isinstance(args[0], str) and args[0] in world.bystanders


def _site(name, args):
    if name != "write":
        return f"at_{name}"
    write = args[0][0]
    if write.record and write.record.status != "running":
        return "at_pause" if write.record.status == "paused" else "at_ending"
    return "at_intent" if write.intent else "at_result" if write.results else None


def _through(name):
    return lambda self, *args, **kwargs: self._pass(name, *args, **kwargs)


for _name, _ in inspect.getmembers(Store, inspect.iscoroutinefunction):
    if _name != "aclose":
        setattr(Link, _name, _through(_name))
Link.__abstractmethods__ = frozenset()


class WholeLink(Link):
    """To a store that was written for release 1."""

    parts = Store.parts


def link_for(world, host):
    return (WholeLink if world.has("whole_checkpoints") else Link)(world, host)
