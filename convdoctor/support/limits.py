"""Bounds on input. They lie far above real stores, and turn a runaway into a quick refusal."""

MIB = 1 << 20

MAX_RECORD_BYTES = 512 * MIB
"""One line of a log, or one JSON document: whatever has to be parsed in one piece."""

MAX_DECODED_BYTES = 1024 * MIB
"""A compressed or UTF-16 file once decoded. Such files are held in memory."""

MAX_NESTING = 500
"""Levels of lists and objects that are always read. Deeper records may be refused."""

MAX_BODY_BYTES = 64 * MIB
"""A request on the wire, once decompressed. A larger one is forwarded unhealed."""

MAX_BODY_CONTAINERS = 500_000
MAX_BODY_VALUES = 2_000_000
"""The JSON objects and lists in a request, and its values of any type. Parsing costs memory for each of them."""

LARGE_BODY = 1 * MIB
"""From this size on, a request counts against the two budgets below."""

HELD_BODIES_BUDGET = 512 * MIB
"""The requests that the proxy holds, in case they have to be sent again."""

HEALING_BUDGET = 64 * MIB
"""The requests that the proxy is healing at one time. Each takes several times its size."""

MAX_ERROR_BYTES = 1 * MIB
"""How much of a response is read to tell whether it is a rejection."""

MAX_REMEMBERED_CURES = 10_000
MAX_REMEMBERED_BYTES = 64 * MIB
MAX_KNOWN_CULPRITS = 10_000

LARGE_FILE = 8 * MIB
"""From this size on, a file is read in pieces, and content is dropped from memory and read again on demand."""

MOST_OPEN_FILES = 32
"""How many stores' files stay open at one time. A process may have as few as 256 open files."""
