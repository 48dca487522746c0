//! The parsers, on what real clients do not send.
