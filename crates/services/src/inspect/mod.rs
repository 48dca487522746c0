//! Looks into the requests to a host whose rules need that.
