"""A directed acyclic graph. Importing a graph library would add a fifth to the time that the window takes to start."""

from collections.abc import Iterator


class Dag:
    """Each node's neighbours are listed once, in the order in which they were joined."""

    def __init__(self) -> None:
        self.before: dict[int, list[int]] = {}
        self.after: dict[int, list[int]] = {}
        self._edges: set[tuple[int, int]] = set()

    def __len__(self) -> int:
        return len(self.before)

    def add(self, node: int) -> None:
        if node not in self.before:
            self.before[node], self.after[node] = [], []

    def join(self, source: int, target: int) -> None:
        if (source, target) not in self._edges:
            self._edges.add((source, target))
            self.add(source)
            self.add(target)
            self.after[source].append(target)
            self.before[target].append(source)

    def in_order(self) -> Iterator[int]:
        """Each node after all that lead to it."""
        awaited = {node: len(sources) for node, sources in self.before.items()}
        ready = [node for node, count in awaited.items() if not count]
        while ready:
            yield (node := ready.pop())
            for target in self.after[node]:
                awaited[target] -= 1
                if not awaited[target]:
                    ready.append(target)

    def path_through(self, node: int) -> set[int]:
        """The node, all that lead to it, and all that it leads to."""
        found = {node}
        for neighbours in (self.before, self.after):
            pending = [node]
            while pending:
                fresh = [other for other in neighbours[pending.pop()] if other not in found]
                found.update(fresh)
                pending += fresh
        return found
