"""An uncompressed zip archive of a JSON header and NumPy arrays.

Its checksums catch damage, and every array is a view of bytes that the file really holds, so no size that it
merely claims is ever allocated.
"""

import io
import json
import zipfile
from typing import Any

import numpy as np

from poisson_fem.solvers.files.writing import replacing

Contents = tuple[dict[str, Any], dict[str, Any]]

_HEADER = "header.json"


def write(path: Any, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """The same contents always give the same bytes."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, allow_nan=False))
        for name, array in arrays.items():
            stored = np.ascontiguousarray(array, "<i8" if name.endswith("corners") else "<f8")
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, stored, (1, 0), allow_pickle=False)


class Reader:
    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive, self._size = archive, size
        self.header = json.loads(self._bytes(_HEADER))

    def _bytes(self, name: str) -> bytes:
        member = self._archive.getinfo(name)
        require(
            member.compress_type == zipfile.ZIP_STORED
            and member.compress_size == member.file_size <= self._size
        )
        return self._archive.read(member)

    def number(self, key: str) -> float:
        require(np.isfinite(self.header[key]))
        return float(self.header[key])

    def array(self, name: str, *shape: int | None, kind: str = "<f8", finite: bool = True) -> Any:
        """None in `shape` stands for any length."""
        content = self._bytes(f"{name}.npy")
        stream = io.BytesIO(content)
        np.lib.format.read_magic(stream)
        found, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        require(dtype == kind and not is_fortran)
        require(all(wanted in (None, length) for wanted, length in zip(shape, found, strict=True)))
        array = np.frombuffer(content, dtype, offset=stream.tell()).reshape(found).astype(dtype.type)
        require(np.isfinite(array).all() if finite else (array > -np.inf).all())
        return array


def require(condition: Any) -> None:
    if not condition:
        raise ValueError("the parts of the file do not fit together")
