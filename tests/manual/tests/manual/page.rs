//! The repository's Markdown files, parsed.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use walkdir::{DirEntry, WalkDir};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

#[derive(Default)]
pub struct Page {
    /// Relative to the repository's root.
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    pub code_spans: Vec<String>,
    pub headings: Vec<String>,
    pub links: Vec<String>,
}

pub struct Block {
    /// What follows the opening fence, such as `rust,no_run`. Empty for an indented block.
    pub info: String,
    pub text: String,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let is_source = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0 || !(name == "target" || name.starts_with('.'))
        };
        let files = WalkDir::new(root()).into_iter().filter_entry(is_source);
        let pages: Vec<_> = files
            .map(|entry| entry.unwrap().into_path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
            .map(|path| Self::read(path.strip_prefix(root()).unwrap()))
            .collect();
        assert!(pages.iter().any(|page| page.path.starts_with("docs")));
        pages
    }

    pub fn read(path: impl AsRef<Path>) -> Self {
        let markdown = fs::read_to_string(root().join(&path)).unwrap();
        let mut page = Self { path: path.as_ref().into(), ..Self::default() };
        let mut text = String::new();
        let mut info = String::new();
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    info = match kind {
                        CodeBlockKind::Fenced(info) => info.to_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Text(part) => text.push_str(&part),
                Event::Code(span) => {
                    text.push_str(&span);
                    page.code_spans.push(span.to_string());
                }
                Event::End(TagEnd::Heading(_)) => page.headings.push(text.clone()),
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.push(Block { info: info.clone(), text: text.clone() });
                }
                _ => {}
            }
        }
        page
    }

    /// The text of the first block in this language.
    pub fn block(&self, language: &str) -> &str {
        let block = self.blocks.iter().find(|block| block.language() == language);
        &block.unwrap_or_else(|| panic!("{:?} has no {language} block", self.path)).text
    }
}

impl Block {
    pub fn language(&self) -> &str {
        self.info.split(',').next().unwrap()
    }
}
