//! HTTP, GraphQL and git rules, applied to a request.
