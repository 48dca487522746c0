"""Parses each line of standard input as an OTLP export request, and prints all the spans, flattened."""

import base64
import json
import sys

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def with_bytes(fields):
    """OTLP's one departure from protobuf's JSON: ids are hex, not base64."""
    for key in {"traceId", "spanId", "parentSpanId"} & fields.keys():
        fields[key] = base64.b64encode(bytes.fromhex(fields[key])).decode()
    return fields


def plain(value):
    inner = getattr(value, value.WhichOneof("value"))
    return [plain(item) for item in inner.values] if value.HasField("array_value") else inner


spans = []
for line in sys.stdin:
    request = json_format.ParseDict(json.loads(line, object_hook=with_bytes), ExportTraceServiceRequest())
    for span in request.resource_spans[0].scope_spans[0].spans:
        assert (len(span.trace_id), len(span.span_id)) == (16, 8)
        assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
        fields = {pair.key: plain(pair.value) for pair in span.attributes}
        assert len(fields) == len(span.attributes)
        fields |= {"name": span.name, "id": span.span_id.hex(), "parent": span.parent_span_id.hex()}
        spans.append(fields | {"trace": span.trace_id.hex(), "kind": span.kind, "status": span.status.code})
ids = {span["id"] for span in spans}
assert len(ids) == len(spans) and len({span["trace"] for span in spans}) == 1
assert [span["parent"] for span in spans if span["parent"] not in ids] == [""]
json.dump(spans, sys.stdout)
