"""Verifies the receipt on standard input with other people's code, and prints its statement."""

import json
import sys
from pathlib import Path

from cryptography.hazmat.primitives.serialization import load_pem_public_key
from google.protobuf import json_format
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

key = json.loads(Path(sys.argv[1]).read_text())
public = SSlibKey.from_crypto(load_pem_public_key(key["public_key"].encode()), keyid=key["keyid"])
envelope = Envelope.from_dict(json.load(sys.stdin))
envelope.verify([public], 1)
assert envelope.payload_type == "application/vnd.in-toto+json"
Statement.copy_from_pb(json_format.Parse(envelope.payload, statement_pb2.Statement())).validate()
sys.stdout.buffer.write(envelope.payload)
