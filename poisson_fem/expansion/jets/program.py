"""A tape made ready to run: pruned, ordered into sweeps over the rows, and laid out in memory."""

from collections.abc import Iterable, Sequence

import numpy as np

from poisson_fem import progress
from poisson_fem.arrays import Floats
from poisson_fem.expansion.jets import machine
from poisson_fem.expansion.jets.machine import LANES
from poisson_fem.expansion.jets.tape import POINT, ROW, JetTape, Value
from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.threads import map_threaded, thread_count

# Work is counted in products on one lane, of which a core does some 10^10 a second.
_WORK_OF_LINE = 2
_WORK_OF_CALL = {op: max(10, each.cost) for op, each in PRIMITIVES.items()} | {
    "sum": 0,
    "sqrt": 10,
    "pow": 150,
}
_WORK_OF_PIECE = 4e7
_PIECES_BETWEEN_REPORTS = 32
_OPS = list(machine.OPS)


class Program:
    """Computes the outputs at any points, for any constants and table."""

    def __init__(self, tape: JetTape, outputs: Sequence[Value]) -> None:
        self._tape = tape
        self._reads: dict[int, set[int]] = {}
        results = [node for _, node in outputs]
        sections = self._sections(results)

        # What outlives its section has a place of its own. A sweep's means lie side by side.
        kept = [*range(tape.inputs), *(n for section in sections for n in section if tape.nodes[n].is_mean)]
        for section in sections:
            kept += sorted({read for node in section for read in self._reads[node]}.difference(section))
        places = {node: place for place, node in enumerate(dict.fromkeys(kept + results))}

        code: list[tuple[int, ...]] = []
        terms: list[tuple[float, int, int]] = []
        bounds = []
        size = len(places)
        self._work = [0, 0]
        for section in sections:
            lines = len(code)
            size = max(size, self._emit(section, places, code, terms))
            means = [places[node] * LANES for node in section if tape.nodes[node].is_mean]
            bounds.append((lines, len(code), *((means[0], means[-1] + LANES) if means else (0, 0))))
            self._work[bool(means)] += sum(
                _WORK_OF_LINE + _WORK_OF_CALL[_OPS[op]] + last - first
                for op, _, _, first, last in code[lines:]
            )
        self._work[0] += _WORK_OF_LINE * len(outputs)
        self._memory = (size + 1) * LANES + 2 * max(stop - start for *_, start, stop in bounds)
        packed = np.array(terms, float).reshape(-1, 3)
        self._arrays = (
            np.array(code, np.int32).reshape(-1, 5),
            packed[:, 0].copy(),
            packed[:, 1:].astype(np.uint32),
            np.array(bounds, np.int64),
            np.array([places[node] * LANES for node in results], np.int64),
            np.array([weight for weight, _ in outputs], float),
        )
        self.outputs = len(outputs)
        del self._tape, self._reads

    def work(self, rows: int) -> float:
        """For one point."""
        return self._work[0] + rows * self._work[1] + 1

    def __call__(self, constants: Floats, table: Floats, points: Floats) -> Floats:
        """Shape (outputs, m), from points of shape (m, d) and a table of shape (columns, rows)."""
        points = np.require(points, float, ["C", "W"])
        count = len(points)
        results = np.empty((self.outputs, count))
        # The pieces do not depend on the number of threads, so neither does the rounding.
        size = 1 << int(_WORK_OF_PIECE / self.work(table.shape[1])).bit_length()

        def run(first: int) -> None:
            memory = np.empty(self._memory)
            last = min(first + size, count)
            machine.run(*self._arrays, memory, constants, table, points, results, first, last)

        if count <= size:
            run(0)
            return results
        stride = size * _PIECES_BETWEEN_REPORTS * thread_count()
        for start in range(0, count, stride):
            if count > stride:
                progress.report("Summing over the data", start / count)
            map_threaded(run, range(start, min(start + stride, count), size))
        return results

    def _needed(self, roots: Iterable[int], varies: int = 0) -> list[int]:
        """The roots and what they are computed from, through nodes that vary so, in the tape's order."""
        tape = self._tape
        found = {node for node in roots if node >= tape.inputs}
        pending = list(found)
        while pending:
            node = pending.pop()
            if node not in self._reads:
                _, terms, other, _ = tape.nodes[node]
                self._reads[node] = {other, *(term[1] for term in terms), *(term[2] for term in terms)}
            for read in self._reads[node] - found:
                if read >= tape.inputs and tape.varies[read] & varies == varies:
                    found.add(read)
                    pending.append(read)
        return sorted(found)

    def _sections(self, results: list[int]) -> list[list[int]]:
        """The constants, and then by turns what can be had of the point and a sweep over the rows."""
        tape = self._tape
        needed = self._needed(results)
        sweeps_before = dict.fromkeys(range(tape.inputs), 0)
        for node in needed:
            sweeps_before[node] = max(map(sweeps_before.__getitem__, self._reads[node]))
            sweeps_before[node] += tape.nodes[node].is_mean
        sections: list[list[int]] = [[] for _ in range(2 * max(sweeps_before.values()) + 2)]
        for node in needed:
            if tape.nodes[node].is_mean:
                sections[2 * sweeps_before[node]].append(node)
            elif not tape.varies[node] & ROW:
                is_constant = not (tape.varies[node] & POINT or sweeps_before[node])
                sections[0 if is_constant else 2 * sweeps_before[node] + 1].append(node)
        sections[2::2] = [self._needed(means, ROW) for means in sections[2::2]]
        return sections

    def _emit(self, section: list[int], kept: dict[int, int], code: list, terms: list) -> int:
        """Append a section's lines, and count the places that it needs. They are reused, to stay in cache."""
        last_reader = {read: node for node in section for read in self._reads[node] if read not in kept}
        places, size = dict(kept), len(kept)
        free: list[int] = []
        for node in section:
            op, summands, other, is_mean = self._tape.nodes[node]
            if node not in kept:
                places[node], size = (free.pop(), size) if free else (size, size + 1)
            first = len(terms)
            summands = (*summands, (1.0, node, 0)) if is_mean else summands
            terms += [
                (weight, places[left] * LANES, places[right] * LANES) for weight, left, right in summands
            ]
            code.append((_OPS.index(op), places[node] * LANES, places[other] * LANES, first, len(terms)))
            free += [places[read] for read in self._reads[node] if last_reader.get(read) == node]
        return size
