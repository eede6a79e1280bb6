//! Every Rust block is compiled, or is an excerpt of code that is.

use std::fs;
use std::path::Path;

use crate::page::{Page, root};

const EXCERPTS: &str = "docs/runtimes/backend.md";
const EXCERPTS_FROM: &str = "examples/process-shim/src/backend.rs";

/// Whether the page is a README that its crate includes as documentation, and so tests itself.
fn is_front_page(path: &Path) -> bool {
    let lib = fs::read_to_string(root().join(path).with_file_name("src/lib.rs"));
    path.ends_with("README.md")
        && lib.is_ok_and(|lib| lib.contains(r#"include_str!("../README.md")"#))
}

#[test]
fn every_rust_block_is_compiled() {
    for page in Page::all() {
        let path = page.path.to_str().unwrap();
        let is_checked =
            manual::DOC_TESTED.contains(&path) || path == EXCERPTS || is_front_page(&page.path);
        for block in &page.blocks {
            assert!(!block.info.is_empty(), "{path}: name the language of:\n{}", block.text);
            if block.language() == "rust" {
                assert!(is_checked, "{path} has Rust in it: list it in tests/manual/src/lib.rs");
                let is_compiled = ["rust", "rust,no_run"].contains(&block.info.as_str());
                assert!(is_compiled, "{path}: a block is marked `{}`", block.info);
            }
        }
    }
}

#[test]
fn excerpts_match_their_source() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let source = words(&fs::read_to_string(root().join(EXCERPTS_FROM)).unwrap());
    let mut excerpts = Page::read(EXCERPTS).blocks;
    excerpts.retain(|block| block.language() == "rust");
    assert!(!excerpts.is_empty());
    for excerpt in excerpts {
        assert!(
            source.contains(&words(&excerpt.text)),
            "not in {EXCERPTS_FROM}:\n{}",
            excerpt.text
        );
    }
}
