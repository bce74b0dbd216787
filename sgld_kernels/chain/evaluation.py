"""A graph's nodes as vector code, with one pass over the batch for all the means among them.

A row's operations form a long chain, and a processor overlaps only a few such chains. So a chunk of rows
goes through three short loops: up to the first functions such as exp, through them, and on into the sums.
A single chain takes the first two in one, with rows across the lanes.
"""

from collections.abc import Iterable, Mapping, Sequence

from sgld_kernels.chain.batches import Batches
from sgld_kernels.chain.program import ARITHMETIC, Program
from sgld_kernels.simd.lanes import Lanes, Memory, Variable, native_width
from sgld_kernels.simd.special import FUNCTIONS
from sgld_kernels.simd.vector import REAL, Vector, out_of_line

_LONG_CODE = 1000  # operations, past which a copy of each function at each use takes too long to compile
_CHUNK_VALUES = 3000  # doubles handed from loop to loop, which should stay in the first cache


def evaluated(
    lanes: Lanes,
    program: Program,
    roots: Sequence[int],
    leaves: Mapping[str, Memory],
    batches: Batches | None = None,
) -> list[Vector]:
    evaluation, graph = _Evaluation(lanes, program, leaves), program.graph
    if batches and (means := [place for place in graph.needed(roots) if graph.nodes[place].op == "mean"]):
        evaluation.take_means(means, batches)
    evaluation.compute(graph.needed(roots, evaluation.values))
    return [evaluation.values[root].spread(lanes.width) for root in roots]


class _Evaluation:
    def __init__(self, lanes: Lanes, program: Program, leaves: Mapping[str, Memory]) -> None:
        self.lanes, self.graph, self.features, self.leaves = lanes, program.graph, program.features, leaves
        self.is_long = program.row_cost + program.step_cost > _LONG_CODE
        self.values: dict[int, Vector] = {}

    def compute(self, places: Iterable[int]) -> None:
        for place in places:
            op, args, value = self.graph.nodes[place]
            if op == "number":
                self.values[place] = self.lanes.constant(value)
            elif op in self.leaves:
                self.values[place] = self.leaves[op][value]
            else:
                self.values[place] = self._operation(op, args)

    def _operation(self, op: str, args: tuple[int, ...]) -> Vector:
        given = [self.values[arg] for arg in args]
        if op == "add":
            return given[0] + given[1]
        if op == "mul":
            return -given[1] if self.graph.constant(args[0]) == -1 else given[0] * given[1]
        if op == "pow" and (exponent := self.graph.constant(args[1])) is not None:
            return FUNCTIONS[op](given[0], exponent)
        if self.is_long and op not in ARITHMETIC:
            return out_of_line(op, FUNCTIONS[op], *given)
        return FUNCTIONS[op](*given)

    def _take(self, columns: list[Vector]) -> None:
        self.values.update(zip(self.features, columns, strict=True))

    def take_means(self, means: list[int], batches: Batches) -> None:
        graph, values = self.graph, self.values
        terms = [graph.nodes[mean].args[0] for mean in means]
        needed = graph.needed(terms, self.features)
        self.compute(place for place in needed if not graph.by_row[place])
        by_row = [place for place in needed if graph.by_row[place]]
        if batches.batching == "one row":
            self._take(batches.one_row())
            self.compute(by_row)
            results = [values[term] for term in terms]
        else:
            share = 1 / batches.size.convert("sitofp", REAL)
            results = [total.value * share for total in self._sums(terms, by_row, batches)]
        values.update(zip(means, results, strict=True))

    def _sums(self, terms: list[int], by_row: list[int], batches: Batches) -> list[Variable]:
        lanes, values, nodes = self.lanes, self.values, self.graph.nodes
        early, middle, late = self._stages(by_row)
        reread = self.features if batches.is_direct or not middle else []
        for_middle = self._inputs(middle, [arg for place in middle for arg in nodes[place].args])
        for_late = self._inputs([*late, *reread], [*terms, *(arg for p in late for arg in nodes[p].args)])
        across = native_width() if lanes.width == 1 else 1
        handed = for_late | (for_middle if across == 1 else set())
        most = max(2, across, min(64, _CHUNK_VALUES // (lanes.width * (len(handed) + 1)) // 8 * 8))
        buffers = {place: lanes.array(most) for place in sorted(handed)}
        wide = {p: each.view(0, across * lanes.width, across * lanes.width) for p, each in buffers.items()}
        sums = [Variable(lanes.constant(0.0)) for _ in terms]
        for count, fetch in batches.chunks(most):
            for k in lanes.range(0, (count + (across - 1)) / across) if middle else ():
                self._take(fetch(k, across))
                self.compute(early)
                if across > 1:
                    values.update({place: values[place].rounded for place in for_middle})  # as if stored
                    self.compute(middle)
                for place in sorted(handed - set(middle) if across == 1 else handed):
                    wide[place][k] = values[place]
            for k in lanes.range(0, count) if middle and across == 1 else ():
                values.update({place: buffers[place][k] for place in sorted(for_middle)})
                self.compute(middle)
                for place in sorted(handed & set(middle)):
                    buffers[place][k] = values[place]
            for k in lanes.range(0, count):
                if reread:
                    self._take(fetch(k, 1))
                values.update({place: buffers[place][k] for place in sorted(for_late)})
                self.compute(late)
                for total, term in zip(sums, terms, strict=True):
                    total.value += values[term]
        return sums

    def _stages(self, by_row: list[int]) -> tuple[list[int], list[int], list[int]]:
        """The nodes before any function, those from the first function to the last, and the rest."""
        nodes = self.graph.nodes
        functions = {place for place in by_row if nodes[place].op not in ARITHMETIC}
        feeding, fed = set(self.graph.needed(functions)), set(functions)
        for place in by_row:
            if not fed.isdisjoint(nodes[place].args):
                fed.add(place)
        early = [place for place in by_row if place in feeding and place not in fed]
        middle = [place for place in by_row if place in feeding and place in fed]
        return early, middle, [place for place in by_row if place not in feeding]

    def _inputs(self, own: list[int], used: list[int]) -> set[int]:
        return {place for place in used if self.graph.by_row[place]} - set(own)
