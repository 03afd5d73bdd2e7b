"""The Arrow schemas of what the lake stores. Changing one changes the lake's format."""

import pyarrow as pa

from snowfence.model.fields import FIELDS, Kind

TIME = pa.timestamp("us", "UTC")
TYPES = {
    Kind.TEXT: pa.string(),
    Kind.UUID: pa.string(),
    Kind.JSON: pa.string(),
    Kind.INT: pa.int32(),
    Kind.WIDTH: pa.int32(),
    Kind.HEIGHT: pa.int32(),
    Kind.DECIMAL: pa.float64(),
    Kind.FLOAT: pa.float64(),
    Kind.BOOL: pa.bool_(),
    Kind.TIME: TIME,
}

LINEAGE = [
    ("event_key", pa.string()),  # 32 hex digits; a record that cannot be split has the key of its event 0
    ("run_id", pa.string()),
    ("source", pa.string()),
    ("record", pa.int64()),
    ("event_index", pa.int32()),  # null for a record that cannot be split
]

EVENTS = pa.schema([*((field.column, TYPES[field.kind]) for field in FIELDS), *LINEAGE])

PROBLEM = pa.struct([(name, pa.string()) for name in ("code", "field", "message", "schema", "path", "value")])

FAILURES = pa.schema(
    [
        ("outcome", pa.string()),  # failure, noise or dropped
        ("stage", pa.string()),
        ("type", pa.string()),
        ("cause", pa.string()),
        ("problems", pa.list_(PROBLEM)),
        ("collector_tstamp", TIME),
        ("etl_tstamp", TIME),
        ("app_id", pa.string()),
        ("platform", pa.string()),
        ("v_tracker", pa.string()),
        ("event", pa.string()),
        ("event_id", pa.string()),
        ("schema", pa.string()),  # the first that a problem names
        *LINEAGE,
        # With the lineage and the time, these rebuild the record for a recovery.
        ("raw", pa.binary()),
        ("format", pa.string()),
        ("timed", pa.bool_()),
        ("occurrence", pa.int32()),
    ]
)

FIXES = pa.schema(
    [
        ("rule", pa.string()),
        ("action", pa.string()),
        ("field", pa.string()),
        ("schema", pa.string()),
        ("path", pa.string()),
        ("before", pa.string()),  # personal data, as is `after`
        ("after", pa.string()),
        ("collector_tstamp", TIME),
        ("event_id", pa.string()),
        *LINEAGE,
    ]
)

# The `action` of a row among the fixes that is no fix, but a note for `forget`. Its `path` has the digests of the three
# ids that its event was sent with. It has no `record`, so it is attached to no outcome and never shows.
SENT_IDS = "sent_ids"

# A failed event without its offending values. The `value` of each problem is stored masked.
INCOMPLETE = pa.schema([*EVENTS, FAILURES.field("cause"), FAILURES.field("problems")])

SCHEMAS = {"events": EVENTS, "failures": FAILURES, "fixes": FIXES, "incomplete": INCOMPLETE}
