//! Checks the manual: its code, its links, and the output that its first pages promise.

mod code;
mod first_pages;
mod links;
mod page;
