//! As much of each language's syntax as it takes to find its comments, strings and statements.

use crate::File;

/// A family of languages that one lexer reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Python,
    /// Shell, Ruby, Perl and others with `#` comments.
    Script,
    Rust,
    /// C, C++, C#, Java and others whose statements end with `;`.
    C,
    /// JavaScript, Go, Kotlin and others with braces, whose statements may end with the line.
    JavaScript,
}

/// What a word of a program is.
#[derive(PartialEq)]
pub enum Word {
    Name,
    Keyword,
    /// A built-in type or a word such as `let`. One can often stand for another.
    Declaration,
    /// A word such as `public`, which can be added or dropped at will.
    Modifier,
    /// At the start of a statement, it begins an import.
    Import,
}

impl Language {
    /// The language of `file`, if it is a program.
    pub fn of(file: &File) -> Option<Self> {
        let ending = file.path.rsplit_once('.').map(|(_, ending)| ending.to_ascii_lowercase());
        Some(match ending.as_deref().unwrap_or_default() {
            "py" | "pyw" | "pyx" => Self::Python,
            "sh" | "bash" | "zsh" | "rb" | "pl" | "r" | "jl" | "ex" | "exs" | "nim" | "lua" => {
                Self::Script
            }
            "rs" => Self::Rust,
            "c" | "h" | "cc" | "cpp" | "cxx" | "hpp" | "cs" | "java" | "php" | "dart" | "zig" => {
                Self::C
            }
            "js" | "mjs" | "cjs" | "jsx" | "ts" | "mts" | "tsx" | "go" | "kt" | "scala"
            | "swift" => Self::JavaScript,
            "md" | "rst" => return None,
            _ => return Self::of_content(&file.content),
        })
    }

    /// A program can be run from a file with any name.
    fn of_content(content: &[u8]) -> Option<Self> {
        let mut lines = content.split(|byte| *byte == b'\n');
        if content.starts_with(b"#!") {
            let runs = |program: &[u8]| {
                lines.clone().take(1).any(|line| memchr::memmem::find(line, program).is_some())
            };
            return Some(match (runs(b"python"), runs(b"node")) {
                (true, _) => Self::Python,
                (_, true) => Self::JavaScript,
                _ => Self::Script,
            });
        }
        let defines = |line: &[u8]| {
            let line = line.trim_ascii();
            (line.starts_with(b"def ") || line.starts_with(b"async def ")) && line.ends_with(b":")
        };
        (!is_binary(content) && lines.any(defines)).then_some(Self::Python)
    }

    pub fn has_hash_comments(self) -> bool {
        matches!(self, Self::Python | Self::Script)
    }

    pub fn ends_statements_with_lines(self) -> bool {
        !matches!(self, Self::Rust | Self::C)
    }

    pub fn classify(self, word: &[u8]) -> Word {
        use Language::{C, JavaScript, Python, Rust, Script};
        match (self, word) {
            (_, b"if" | b"else" | b"for" | b"while" | b"return" | b"break" | b"continue")
            | (Python, b"def" | b"class" | b"elif" | b"try" | b"except" | b"finally" | b"raise")
            | (Python, b"with" | b"as" | b"in" | b"is" | b"not" | b"and" | b"or" | b"lambda")
            | (Python, b"await" | b"yield" | b"assert" | b"del" | b"None" | b"True" | b"False")
            | (Script, b"then" | b"elif" | b"fi" | b"do" | b"done" | b"case" | b"esac" | b"in")
            | (Script, b"def" | b"end" | b"function" | b"unless" | b"until")
            | (Rust, b"fn" | b"match" | b"loop" | b"in" | b"as" | b"impl" | b"struct" | b"enum")
            | (Rust, b"trait" | b"await" | b"Some" | b"None" | b"Ok" | b"Err" | b"Self")
            | (Rust | C | JavaScript, b"true" | b"false")
            | (C | JavaScript, b"do" | b"switch" | b"case" | b"new" | b"class" | b"struct")
            | (C | JavaScript, b"try" | b"catch" | b"throw" | b"null" | b"void")
            | (JavaScript, b"function" | b"func" | b"fun" | b"await" | b"range" | b"nil") => {
                Word::Keyword
            }
            (C, b"int" | b"long" | b"short" | b"byte" | b"char" | b"float" | b"double")
            | (C, b"bool" | b"boolean" | b"var" | b"auto")
            | (Rust | JavaScript, b"let" | b"const")
            | (JavaScript, b"var" | b"val") => Word::Declaration,
            (C | JavaScript, b"public" | b"private" | b"protected" | b"static" | b"final")
            | (C, b"const")
            | (Rust, b"pub" | b"mut")
            | (Script, b"local")
            | (JavaScript, b"export")
            | (Python | Rust | JavaScript, b"async") => Word::Modifier,
            (Python, b"import" | b"from")
            | (Rust, b"use")
            | (C | JavaScript, b"import" | b"package") => Word::Import,
            _ => Word::Name,
        }
    }
}

pub fn is_binary(content: &[u8]) -> bool {
    content[..content.len().min(8000)].contains(&0)
}
