//! Pins one feature set for all dependencies.
