"""Operators that a stranger's graph must not get to run. Imports nothing, so that rules can use it too."""

from __future__ import annotations

import re
from typing import Any

_REACHES_OUT = re.compile(
    r"File|Reader|Dataset|PyFunc|^Rpc|^TryRpc|Debug|Summary.*Writer|^Save|^Restore|RestoreV2|Checkpoint|^PrintV2$|"
    r"^(DumpTensor|ImmutableConst|LoadAndRemapMatrix|GenerateVocabRemapping|FixedUnigramCandidateSampler|Skipgram|"
    r"RecordInput|DistributedSave|Abort|XlaCallModule|CalibrationStatisticsSaver|RemoteCall)$"
)
_XLA_REACHES_OUT = re.compile(rb"custom_call|infeed|outfeed|(send|recv)_v\d|hlo\.(send|recv)")
# A stateful operator is refused unless its state is known to stay inside the process.
_HARMLESS_STATE = re.compile(
    r"Variable|VarHandle|VarIsInit|^Resource(Gather|Scatter|StridedSlice)|^Assign|Random|^TruncatedNormal$|^Multinomial$|"
    r"^TensorArray|^Stack|HashTable|^LookupTable|^Cudnn|CheckNumerics|^DisableCopyOnRead$|^Rng|"
    r"^(While|If|Case|For|StatefulPartitionedCall|Assert|Print|Timestamp)$"
)


def reaches_out(op: str, is_stateful: bool = False) -> bool:
    """Whether the operator may touch files, the network or Python."""
    return bool(_REACHES_OUT.search(op)) or (is_stateful and not _HARMLESS_STATE.search(op))


def node_reaches_out(node: Any, is_stateful: bool = False) -> bool:
    """The same for a NodeDef. An XLA program only computes, unless it has a custom call or talks to the host."""
    if node.op != "XlaCallModule":
        return reaches_out(node.op, is_stateful)
    # Its bytecode lists the names of its operators as text.
    return bool(_XLA_REACHES_OUT.search(node.attr["module"].s))
