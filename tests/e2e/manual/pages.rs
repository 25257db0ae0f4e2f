//! The manual's pages, and the commands and links in them.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Page {
    pub path: PathBuf,
    text: String,
}

/// The README, then the rest by name.
pub fn load_all() -> Vec<Page> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut paths = Vec::from_iter(fs::read_dir(root.join("docs")).unwrap().map(|file| file.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.sort();
    [root.join("README.md")].into_iter().chain(paths).map(Page::read).collect()
}

impl Page {
    pub fn read(path: PathBuf) -> Self {
        Self { text: fs::read_to_string(&path).unwrap(), path }
    }

    pub fn name(&self) -> &str {
        self.path.file_name().unwrap().to_str().unwrap()
    }

    /// The text outside fenced blocks.
    fn list_prose_sections(&self) -> impl Iterator<Item = &str> {
        self.text.split("```").step_by(2)
    }

    pub fn list_blocks(&self, language: &str) -> impl Iterator<Item = &str> {
        let blocks = self.text.split("```").skip(1).step_by(2);
        blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
    }

    /// The commands in `code spans`, which may have placeholders for values.
    pub fn list_code_spans(&self) -> impl Iterator<Item = String> {
        self.list_prose_sections()
            .flat_map(|text| text.split('`').skip(1).step_by(2))
            .map(|span| span.replace(r"\|", "|"))
    }

    pub fn list_links(&self) -> impl Iterator<Item = &str> {
        self.list_prose_sections().flat_map(|text| text.split("](").skip(1)).filter_map(|rest| rest.split(')').next())
    }

    /// The names by which links reach its headings.
    pub fn list_anchors(&self) -> Vec<String> {
        let headings = self.list_prose_sections().flat_map(str::lines).filter(|line| line.starts_with('#'));
        let words = headings.map(|line| line.trim_start_matches('#').trim().to_lowercase());
        words
            .map(|text| text.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-"))
            .collect()
    }
}

/// The commands of a shell block: its lines, joined where a quote or a backslash continues them, and split at `&&`.
pub fn split_commands(block: &str) -> Vec<String> {
    let (mut commands, mut pending) = (Vec::new(), String::new());
    for line in block.replace("\\\n", " ").lines() {
        pending += line;
        if shlex::split(&pending).is_some() {
            commands.extend(pending.split(" && ").map(String::from));
            pending.clear();
        } else {
            pending.push('\n');
        }
    }
    assert!(pending.is_empty(), "a quote is not closed in {pending}");
    commands
}

/// The words of each program in a pipeline or list.
pub fn split_invocations(command: &str) -> Vec<Vec<String>> {
    let words = shlex::split(&command.replace("; ", " ; ")).unwrap_or_default();
    let calls = words.split(|word| ["|", ";", "&&"].contains(&word.as_str()));
    let without_sudo = calls.map(|call| call.iter().skip_while(|word| *word == "sudo").cloned().collect::<Vec<_>>());
    without_sudo.filter(|call| !call.is_empty()).collect()
}
