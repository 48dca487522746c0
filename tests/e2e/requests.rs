//! HTTP, GraphQL and git rules.
