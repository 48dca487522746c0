//! Finds what a policy means on this machine, and guards the files that later run outside.
