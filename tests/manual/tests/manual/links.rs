//! Every relative link leads to a file, every anchor to a heading, and every cited path exists.

use std::path::Path;

use crate::page::{Page, root};

/// The anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let is_kept = |letter: &char| letter.is_alphanumeric() || matches!(letter, '-' | '_');
    heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()
}

fn resolves(from: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.into() } else { from.with_file_name(file) };
    if anchor.is_empty() {
        return root().join(target).exists();
    }
    root().join(&target).is_file()
        && Page::read(target).headings.iter().any(|heading| anchor_of(heading) == anchor)
}

#[test]
fn every_link_resolves() {
    let mut broken = Vec::new();
    for page in Page::all() {
        let relative = page.links.iter().filter(|link| !link.contains("://"));
        for link in relative.filter(|link| !resolves(&page.path, link)) {
            broken.push(format!("{}: {link}", page.path.display()));
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn a_missing_file_or_heading_does_not_resolve() {
    let from = Path::new("docs/limits.md");
    assert!(resolves(from, "../README.md#limits"));
    for link in ["README.md", "#no-such-heading", "../README.md#no-such-heading"] {
        assert!(!resolves(from, link), "{link}");
    }
}

/// Only paths that start in a top-level directory can be told from other text with a slash in it.
#[test]
fn every_cited_path_exists() {
    let mut missing = Vec::new();
    for page in Page::all() {
        let paths = page.code_spans.iter().filter_map(|span| span.split_whitespace().next());
        for path in paths {
            let Some((top, _)) = path.split_once('/') else { continue };
            let is_cited = !["", ".", "..", "target"].contains(&top) && root().join(top).is_dir();
            let beside_page = page.path.with_file_name(path);
            if is_cited && !root().join(path).exists() && !root().join(beside_page).exists() {
                missing.push(format!("{}: {path}", page.path.display()));
            }
        }
    }
    assert!(missing.is_empty(), "no such path:\n{}", missing.join("\n"));
}
