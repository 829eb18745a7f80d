"""Reads a file's bytes as a graph, choosing the schema by the version stamp."""

from tosa_tools.ir.graph import Graph
from tosa_tools.serial.decoding import DamageError, decode, decode_field
from tosa_tools.serial.linking import link
from tosa_tools.serial.schema import load_schema
from tosa_tools.support.errors import UnreadableFileError
from tosa_tools.support.files import Buffer, identify
from tosa_tools.support.garbage import rare_collections

_OLDER = (0, 80)
_UNSTAMPED = (-1, -1)  # An empty table, as some writers of 0.80 leave it.


@rare_collections()
def read_graph(data: Buffer, name: str) -> Graph:
    """Read a TOSA file, or raise an error that says what else the data is.

    An invalid graph loads, with `diagnostics`. Its constants are views that keep `data` alive.
    """
    schema = load_schema("tosa_1_0")
    if data[4:8] != schema.identifier:
        found = identify(data)
        cause = f"it is {found}" if found else "it lacks the identifier 'TOSA'"
        raise UnreadableFileError(f"{name} is not a TOSA file: {cause}")
    try:
        # Every version of the format keeps its stamp in the same place.
        stamp = decode_field(schema, data, "version")
        if stamp is None:
            raise DamageError("it has no version stamp")
        major, minor = stamp["_major"], stamp["_minor"]
        if major == 1:
            return link(decode(schema, data), schema, data)
        if (major, minor) in (_OLDER, _UNSTAMPED):
            from tosa_tools.serial.upgrade.linking import read_upgraded  # Seldom needed.

            return read_upgraded(data, stamped=major == 0)
    except DamageError as damage:
        raise UnreadableFileError(f"{name} is damaged: {damage}") from None
    what = f"TOSA {major}.{minor}"
    if major == 0 and minor >= 0:
        era = "a draft between 0.80 and 1.0" if minor > _OLDER[1] else "older than 0.80"
        what += f", which is {era} and has a layout of its own"
    raise UnreadableFileError(f"{name} is {what}; only TOSA 1.0 and 0.80 can be read")
