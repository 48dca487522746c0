//! Budgets for model calls.
