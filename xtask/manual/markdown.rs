//! Finds the repository's files, and takes its Markdown apart. The build script and the tests share it.

use std::fs;
use std::path::{Path, PathBuf};

/// A fenced block of code.
pub(crate) struct Block {
    /// Where its opening fence is, counted from 1.
    pub(crate) line: usize,
    /// What follows that fence, such as `rust,no_run`.
    pub(crate) language: String,
    pub(crate) code: String,
}

impl Block {
    pub(crate) fn is_rust(&self) -> bool {
        self.language.split(',').next() == Some("rust")
    }

    pub(crate) fn is_program(&self) -> bool {
        let is_main = |line: &str| line.trim_start_matches("async ").starts_with("fn main(");
        self.is_rust() && self.code.lines().any(is_main)
    }
}

pub(crate) struct Page {
    /// From the repository's root.
    pub(crate) path: PathBuf,
    /// All that is outside the blocks.
    pub(crate) prose: String,
    pub(crate) blocks: Vec<Block>,
}

impl Page {
    pub(crate) fn read(path: impl Into<PathBuf>) -> Self {
        let mut page = Self { path: path.into(), prose: String::new(), blocks: Vec::new() };
        let mut open: Option<Block> = None;
        for (line, text) in (1..).zip(read(&page.path).split_inclusive('\n')) {
            let fence = ["```", "~~~"].iter().find_map(|it| text.trim().strip_prefix(it));
            match (&mut open, fence) {
                (None, None) => page.prose += text,
                (None, Some(language)) => {
                    open = Some(Block { line, language: language.into(), code: String::new() });
                }
                (Some(block), None) => block.code += text,
                (Some(_), Some(_)) => page.blocks.extend(open.take()),
            }
        }
        assert!(open.is_none(), "{} ends inside a block of code", page.path.display());
        page
    }

    /// What the program `snippets` calls one of this page's blocks.
    pub(crate) fn name(&self, block: &Block) -> String {
        format!("{}:{}", self.path.display(), block.line)
    }
}

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub(crate) fn read(path: impl AsRef<Path>) -> String {
    let path = root().join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Every file under `folder` that is neither git's nor a build's. Paths start at the root.
pub(crate) fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root().join(&folder)).unwrap().map(Result::unwrap) {
        let (name, kind) = (entry.file_name(), entry.file_type().unwrap());
        let path = folder.as_ref().join(&name);
        if name == ".git" || name == "target" || entry.path().join("CACHEDIR.TAG").exists() {
            continue;
        } else if kind.is_dir() {
            found.extend(files(path));
        } else if kind.is_file() {
            found.push(path);
        }
    }
    found.sort();
    found
}

pub(crate) fn pages(folder: &str) -> impl Iterator<Item = Page> + use<> {
    files(folder).into_iter().filter(|path| path.extension() == Some("md".as_ref())).map(Page::read)
}
