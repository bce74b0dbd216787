"""Abaqus input files. Their sets of nodes and of elements, and their surfaces, are the named parts.

meshio keeps only the last *NODE block, ends a block at a comment, and misplaces sets. So it is given one
block of nodes and one for each kind of element, and the sets are matched here by their members' numbers.
"""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import meshio
import numpy as np
from meshio.abaqus._abaqus import abaqus_to_meshio_type

from poisson_fem.arrays import Integers
from poisson_fem.fem.mesh.readers.common import add_sets, beside, limit_size, unreadable

# A type is its family, its number of nodes, and letters that concern the physics.
_FAMILIES = {
    1: re.compile(r"(?:T[23]D|DC1D|R2D)(\d)\D*"),
    2: re.compile(r"(?:CPS|CPEG?|CG?AX|DC2D|DCAX|AC2D|M3D|R3D|SFM3D|D?S|STRI)(\d)(?:[A-Z]+5?|5)?"),
    3: re.compile(r"[AD]?C3D(\d+)\D*"),
}
_KINDS = {
    1: {2: "line", 3: "line3"},
    2: {3: "triangle", 4: "quad", 6: "triangle6", 8: "quad8", 9: "quad9"},
    3: {4: "tetra", 5: "pyramid", 6: "wedge", 8: "hexahedron", 10: "tetra10"}
    | {13: "pyramid13", 15: "wedge15", 20: "hexahedron20", 27: "hexahedron27"},
}
_NODES = {kind: count for kinds in _KINDS.values() for count, kind in kinds.items()}
# The corners of the faces S1, S2, ..., counted from 1 as in Abaqus' element library.
_FACES = {
    "triangle": "12 23 31",
    "quad": "12 23 34 41",
    "tetra": "123 142 243 341",
    "pyramid": "1234 152 253 354 451",
    "wedge": "123 465 1452 2563 3641",
    "hexahedron": "1234 5876 1562 2673 3784 4851",
}
_GENERATING = {"NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "SYSTEM"}
_CONTINUED = re.compile(r"(?m)^(\*[^*\n].*,)[ \t]*\n(?=[ \t]*[A-Za-z][^,\n]*=)")
_FLATTEN = "Write the mesh as one part, with all its nodes and elements listed where they lie"

abaqus_to_meshio_type.update({kind: kind for kind in _NODES})


class _Card(NamedTuple):
    keyword: str
    options: dict[str, str]
    lines: list[str]


def read_abaqus(path: Path) -> Any:
    cards = list(_own_cards(_cards(_spliced(path, path, (), [0]))))
    nodes: list[list[str]] = []
    elements: dict[str, list[str]] = defaultdict(list)
    members: list[tuple[str, str, _Card]] = []
    for card in cards:
        if card.keyword == "NODE":
            rows = [[word.strip() or "0" for word in f"{line},,,".split(",")[:4]] for line in card.lines]
            nodes += rows
            listed = card._replace(lines=[",".join(row[0] for row in rows)])
        elif card.keyword == "ELEMENT":
            kind, words = _kind(card.options["TYPE"]), _words(card.lines)
            if len(words) % (_NODES[kind] + 1) or len(_words(card.lines[:1])) > _NODES[kind] + 1:
                raise unreadable(f"its {card.options['TYPE']} elements do not list {_NODES[kind]} nodes each")
            elements[kind] += words
            listed = card._replace(lines=[",".join(words[:: _NODES[kind] + 1])])
        else:
            listed = card
        key = {"NODE": "NSET", "ELEMENT": "ELSET"}.get(card.keyword, card.keyword)
        if key in ("NSET", "ELSET") and key in card.options:
            members.append((key, card.options[key], listed))
    node_numbers = np.array([row[0] for row in nodes], int)
    if len(np.unique(node_numbers)) < len(nodes):
        raise unreadable("two of its nodes have one number", _FLATTEN)
    elements = {kind: words for kind, words in elements.items() if words}
    text = "\n".join(["*NODE", *map(",".join, nodes)])
    text += "".join(f"\n*ELEMENT,TYPE={kind}\n{','.join(words)}" for kind, words in elements.items())
    mesh = meshio.abaqus.read(io.StringIO(text))
    numbers = [np.array(words[:: _NODES[kind] + 1], int) for kind, words in elements.items()]
    sets = {"NSET": _Sets([node_numbers]), "ELSET": _Sets(numbers)}
    for key, name, card in members:
        sets[key].add(name, card)
    of_nodes = {name: places for name, (places,) in sets["NSET"].by_name().items()}
    of_cells = sets["ELSET"].by_name()
    for card in (card for card in cards if card.keyword == "SURFACE"):
        if card.options.get("TYPE", "").upper() == "NODE":
            of_nodes[card.options["NAME"]] = sets["NSET"].places([line.split(",")[0] for line in card.lines])[
                0
            ]
        else:
            first = len(mesh.cells)
            mesh.cells += list(_faces(mesh.cells, card, sets["ELSET"]))
            new = [np.arange(len(block) * (k >= first)) for k, block in enumerate(mesh.cells)]
            of_cells[card.options["NAME"]] = new
    blank = [np.empty(0, int)] * len(mesh.cells)
    return add_sets(mesh, of_nodes, {name: each + blank[len(each) :] for name, each in of_cells.items()})


def _spliced(top: Path, path: Path, above: tuple[Path, ...], size: list[int]) -> Iterator[str]:
    """The lines without comments, and included files in their place. `size` counts the bytes."""
    size[0] += max(path.stat().st_size, 2**12)
    limit_size(size[0])
    if path in above:
        raise unreadable(f"{path.name} includes itself")
    # A keyword's options may go on in the next line.
    text = _CONTINUED.sub(r"\1", path.read_text("utf-8-sig", "replace"))
    for line in map(str.strip, text.split("\n")):
        if line and not line.startswith("**"):
            card = _card(line) if line.startswith("*") else None
            if not card or card.keyword != "INCLUDE":
                yield line
            if card and card.keyword in ("INCLUDE", "NODE", "ELEMENT") and "INPUT" in card.options:
                yield from _spliced(top, beside(top, card.options["INPUT"]), (*above, path), size)


def _card(line: str) -> _Card:
    keyword, *options = line[1:].split(",")
    pairs = (option.partition("=") for option in options)
    return _Card(
        keyword.strip().upper(), {key.strip().upper(): value.strip(' "') for key, _, value in pairs}, []
    )


def _cards(lines: Iterator[str]) -> list[_Card]:
    cards = [_card("*")]
    for line in lines:
        if line.startswith("*"):
            cards.append(_card(line))
        else:
            cards[-1].lines.append(line)
    return cards


def _own_cards(cards: list[_Card]) -> Iterator[_Card]:
    """Those of the one part. An assembly's own nodes, such as reference points, have numbers of their own."""
    if sum(card.keyword == "INSTANCE" for card in cards) > 1:
        raise unreadable("it is an assembly of several parts", _FLATTEN)
    is_outside = False
    for card in cards:
        if card.keyword == "INSTANCE" and any(map(float, _words(card.lines))):
            raise unreadable("its part is shifted or turned in the assembly", _FLATTEN)
        is_polar = card.keyword == "NODE" and card.options.get("SYSTEM", "R").upper() != "R"
        if is_polar or (card.keyword in _GENERATING and card.lines):
            raise unreadable(f"it generates or moves nodes or elements, at *{card.keyword}", _FLATTEN)
        is_outside = is_outside or card.keyword == "END INSTANCE"
        if not is_outside or card.keyword == "SURFACE" or "INSTANCE" in card.options:
            yield card


def _words(lines: list[str]) -> list[str]:
    return [word for each in ",".join(lines).split(",") if (word := each.strip(' \t"'))]


def _kind(name: str) -> str:
    for dimension, family in _FAMILIES.items():
        if (found := family.fullmatch(name.upper())) and int(found[1]) in _KINDS[dimension]:
            return _KINDS[dimension][int(found[1])]
    if (kind := abaqus_to_meshio_type.get(name.upper())) not in _NODES:
        raise unreadable(f"it has elements of type {name[:20]}", "Leave them out, or use continuum elements")
    return str(kind)


class _Sets:
    """Sets of nodes or of elements, as places in blocks with these `numbers`. A name may be in any case."""

    def __init__(self, numbers: list[Integers]) -> None:
        self._numbers = numbers
        self._sets: dict[str, tuple[str, list[Integers]]] = {}

    def by_name(self) -> dict[str, list[Integers]]:
        return dict(self._sets.values())

    def places(self, words: list[str]) -> list[Integers]:
        """Of these numbers, and of the sets with these names. An instance's name may stand before either."""
        words = [word if word.upper() in self._sets else word.rpartition(".")[2] for word in _words(words)]
        listed = np.array([word for word in words if word.isdigit()], int)
        named = [self._sets[word.upper()][1] for word in words if word.upper() in self._sets]
        own = [np.flatnonzero(np.isin(numbers, listed)) for numbers in self._numbers]
        return [np.unique(np.concatenate(parts)) for parts in zip(own, *named, strict=True)]

    def add(self, name: str, card: _Card) -> None:
        name, earlier = self._sets.get(name.upper(), (name, None))
        parts = [earlier or self.places([])]
        if "GENERATE" in card.options:
            for line in card.lines:
                first, last, step = [*map(int, _words([line])), 1][:3]
                inside = ((k >= first) & (k <= last) & ((k - first) % step == 0) for k in self._numbers)
                parts.append(list(map(np.flatnonzero, inside)))
        else:
            parts.append(self.places(card.lines))
        self._sets[name.upper()] = (
            name,
            [np.unique(np.concatenate(each)) for each in zip(*parts, strict=True)],
        )


def _faces(blocks: list[Any], surface: _Card, sets: _Sets) -> Iterator[Any]:
    """Each line of a surface is some elements, and one face of theirs."""
    elements = defaultdict(list)
    for line in surface.lines:
        if found := re.fullmatch(r"(?i)(.+),\s*[SE]([1-6]),?", line):
            elements[int(found[2]) - 1].append(found[1])
    for face, words in elements.items():
        for block, places in zip(blocks, sets.places(words), strict=False):
            if len(places):
                corners = [int(k) - 1 for k in _FACES[block.type.rstrip("0123456789")].split()[face]]
                kind = ("line", "triangle", "quad")[len(corners) - 2]
                yield meshio.CellBlock(kind, block.data[places][:, corners])
