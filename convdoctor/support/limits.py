"""Limits on input. They are far above the sizes of real stores, and make a runaway input a quick refusal."""

MIB = 1 << 20

MAX_RECORD_BYTES = 512 * MIB
"""The limit for whatever has to be parsed in one piece: one line of a log, or one JSON document."""

MAX_DECODED_BYTES = 1024 * MIB
"""The limit for a compressed or UTF-16 file after decoding. Such files are held in memory."""

MAX_NESTING = 500
"""Levels of lists and objects that are always read. Deeper records may be refused."""

MAX_BODY_BYTES = 64 * MIB
"""The limit for a request on the wire after decompression. A larger one is forwarded unhealed."""

MAX_BODY_CONTAINERS = 500_000
MAX_BODY_VALUES = 2_000_000
"""The most JSON objects and lists in a request, and the most values of any type. Parsing costs memory for each."""

LARGE_BODY = 1 * MIB
"""From this size on, a request counts against the two budgets below."""

HELD_BODIES_BUDGET = 512 * MIB
"""The total size of the requests that the proxy holds in case they have to be sent again."""

HEALING_BUDGET = 64 * MIB
"""The total size of the requests that the proxy heals at one time. Each needs several times its size in memory."""

MAX_ERROR_BYTES = 1 * MIB
"""How much of a response is read to tell whether it is a rejection."""

MAX_REMEMBERED_CURES = 10_000
MAX_REMEMBERED_BYTES = 64 * MIB
MAX_KNOWN_CULPRITS = 10_000

LARGE_FILE = 8 * MIB
"""From this size on, a file is read in pieces, and content is dropped from memory and read again on demand."""

MOST_OPEN_FILES = 32
"""How many stores' files stay open at one time. A process may have as few as 256 open files."""
