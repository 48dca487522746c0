//! Personal data and hosted tools.
