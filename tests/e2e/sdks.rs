//! The providers' own SDKs, through the gateway.
