//! Turns and tool calls in the record.
