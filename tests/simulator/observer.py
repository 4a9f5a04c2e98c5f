"""Telemetry that notes what it is shown, and sometimes raises."""

from checkrein.observers import Observer, Watcher


class Onlooker(Observer):
    def __init__(self, world):
        self._world = world

    def watch(self, stretch):
        if stretch.run_id in self._world.bystanders or stretch.agent.name == "neighbour":
            return Watcher()
        return _Watcher(self._world, stretch.agent.name)


class _Watcher(Watcher):
    def __init__(self, world, agent):
        self._world = world
        self.agent, self.closes = agent, 0
        world.watchers.append(self)

    def event(self, event):
        self._see(event)

    def close(self, outcome):
        self.closes += 1
        self._see(outcome)

    def _see(self, what):
        self._world.show("an observer", what)
        if self._world.mishap("observer"):
            raise RuntimeError(self._world.text("exporter down"))
