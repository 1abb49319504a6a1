"""The limits on input and work. docs/limits.md explains them."""

MAX_NODES = 500_000
MAX_NESTING = 32
MAX_TEXT_GRAPH_BYTES = 512 * 2**20
MAX_UNPACKED_BYTES = 32 * 2**30
MAX_FOLDED_BYTES = 256 * 2**20
MAX_INPUT_BYTES = 2 * 2**30
MAX_UNROLLED_NODES = 60_000
# Protobuf cannot parse a message of 2 GiB.
MAX_PROTOBUF_BYTES = 2**31 - 2**24

# These count work. On a busy machine a call may take this many times as long by the clock.
BUSY_ALLOWANCE = 8
CALL_SECONDS = 300.0
PROBE_SECONDS = 10.0
SEARCH_SECONDS = 240.0
RETRY_SECONDS = 30.0
POLISH_SECONDS = 30.0
WORKER_MEMORY_SHARE = 0.8
