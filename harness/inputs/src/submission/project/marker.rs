//! Evaluates environment markers, such as `sys_platform == 'win32'`, for every platform on which an
//! agent can run. A platform is Linux with one version of CPython and one processor.

use std::ops::{BitAnd, BitOr, Not};

use pep440_rs::{Version, VersionSpecifier};

use crate::submission::requirements::canonical_name;
use crate::submission::runtime::PROVIDED;

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const OPERATORS: [&str; 9] = ["===", "==", "~=", "!=", "<=", ">=", "<", ">", "in"];
const MAX_NESTING: u32 = 32;

/// A set of platforms, with one bit for each of [`every_platform`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Platforms(u64);

/// The minor version of Python and the processor of each platform.
fn every_platform() -> impl Iterator<Item = (u32, &'static str)> {
    PROVIDED.flat_map(|minor| ARCHITECTURES.map(|arch| (minor, arch)))
}

impl Platforms {
    pub fn all() -> Self {
        Self::matching(|_, _| true)
    }

    /// Those for whose minor version of Python and processor `holds` is true.
    pub fn matching(holds: impl Fn(u32, &str) -> bool) -> Self {
        let members = (0..).zip(every_platform()).filter(|(_, (minor, arch))| holds(*minor, arch));
        Self(members.map(|(bit, _)| 1 << bit).sum())
    }

    /// Where `marker` holds while `extra` is installed. The empty name stands for no extra. Returns
    /// `None` if the marker is malformed.
    pub fn of_marker(marker: Option<&str>, extra: &str) -> Option<Self> {
        let Some(rest) = marker else { return Some(Self::all()) };
        let mut parser = Parser { rest, extra };
        parser.any_of(0).filter(|_| parser.rest.trim().is_empty())
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// A marker that holds on just these platforms, or `None` if they are all. There must be one.
    pub fn marker(self) -> Option<String> {
        if self == Self::all() {
            return None;
        }
        let mut clauses = Vec::new();
        for minor in PROVIDED {
            // An image of the user's may have a Python that is newer than any provided.
            let operator = if minor == *PROVIDED.end() { ">=" } else { "==" };
            let python = format!("python_version {operator} '3.{minor}'");
            let has =
                |arch: &&str| !(self & Self::matching(|m, a| m == minor && a == *arch)).is_empty();
            match Vec::from_iter(ARCHITECTURES.into_iter().filter(has))[..] {
                [] => {}
                [arch] => clauses.push(format!("({python} and platform_machine == '{arch}')")),
                _ => clauses.push(python),
            }
        }
        Some(clauses.join(" or "))
    }
}

impl BitAnd for Platforms {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Platforms {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for Platforms {
    type Output = Self;

    fn not(self) -> Self {
        Self::all() & Self(!self.0)
    }
}

struct Parser<'a> {
    rest: &'a str,
    extra: &'a str,
}

/// One side of a comparison.
#[derive(Clone, Copy, PartialEq)]
enum Operand<'a> {
    Text(&'a str),
    Variable(&'a str),
}

impl<'a> Parser<'a> {
    fn any_of(&mut self, depth: u32) -> Option<Platforms> {
        let mut platforms = self.all_of(depth)?;
        while self.take("or") {
            platforms = platforms | self.all_of(depth)?;
        }
        Some(platforms)
    }

    fn all_of(&mut self, depth: u32) -> Option<Platforms> {
        let mut platforms = self.term(depth)?;
        while self.take("and") {
            platforms = platforms & self.term(depth)?;
        }
        Some(platforms)
    }

    fn term(&mut self, depth: u32) -> Option<Platforms> {
        if depth < MAX_NESTING && self.take("(") {
            return self.any_of(depth + 1).filter(|_| self.take(")"));
        }
        let left = self.operand()?;
        let is_negated = self.take("not");
        let operator = OPERATORS.into_iter().find(|operator| self.take(operator))?;
        let right = self.operand()?;
        if is_negated && operator != "in" {
            return None;
        }
        let is_about_extra = [left, right].contains(&Operand::Variable("extra"));
        Some(Platforms::matching(|minor, arch| {
            let [left, right] = [left, right].map(|operand| match operand {
                Operand::Text(text) if is_about_extra => canonical_name(text),
                Operand::Text(text) => text.to_owned(),
                Operand::Variable("extra") => canonical_name(self.extra),
                Operand::Variable(name) => variable(name, minor, arch).unwrap_or_default(),
            });
            compare(&left, operator, &right) != is_negated
        }))
    }

    fn operand(&mut self) -> Option<Operand<'a>> {
        if let Some(quote) = ["'", "\""].into_iter().find(|quote| self.take(quote)) {
            let text;
            (text, self.rest) = self.rest.split_once(quote)?;
            return Some(Operand::Text(text));
        }
        let rest = self.rest.trim_start();
        let end = rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len());
        let name;
        (name, self.rest) = rest.split_at(end);
        (name == "extra" || variable(name, 0, "").is_some()).then_some(Operand::Variable(name))
    }

    fn take(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }
}

/// The value of a marker's variable. As in pip and uv, a minor version stands for its first release.
fn variable(name: &str, minor: u32, arch: &str) -> Option<String> {
    Some(match name {
        "python_version" => format!("3.{minor}"),
        "python_full_version" | "implementation_version" => format!("3.{minor}.0"),
        "platform_machine" => arch.into(),
        "os_name" => "posix".into(),
        "sys_platform" => "linux".into(),
        "platform_system" => "Linux".into(),
        "implementation_name" => "cpython".into(),
        "platform_python_implementation" => "CPython".into(),
        "platform_release" | "platform_version" => String::new(),
        _ => return None,
    })
}

/// Compares two values as versions if both are versions, and otherwise as text.
fn compare(left: &str, operator: &str, right: &str) -> bool {
    if let Ok(version) = left.parse::<Version>()
        && let Ok(specifier) = format!("{operator}{right}").parse::<VersionSpecifier>()
    {
        return specifier.contains(&version);
    }
    match operator {
        "in" => right.contains(left),
        "!=" => left != right,
        "<" => left < right,
        "<=" => left <= right,
        ">" => left > right,
        ">=" => left >= right,
        _ => left == right,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(marker: &str) -> Option<Platforms> {
        Platforms::of_marker(Some(marker), "Fast_Mode")
    }

    /// Markers, each with the platforms that it must hold on.
    fn markers() -> impl Strategy<Value = (String, Platforms)> {
        let comparison = (8..17_u32, 0..10_usize).prop_map(|(n, kind)| {
            let (text, holds): (_, fn(u32, &str, u32) -> bool) = match kind {
                0 => (format!("python_version < '3.{n}'"), |minor, _, n| minor < n),
                1 => (format!("python_full_version>=\"3.{n}\""), |minor, _, n| minor >= n),
                2 => (format!("python_full_version != '3.{n}.*'"), |minor, _, n| minor != n),
                3 => (format!("'3.{n}' > python_version"), |minor, _, n| n > minor),
                4 => ("platform_machine == 'aarch64'".into(), |_, arch, _| arch == "aarch64"),
                5 => ("'arch' not in platform_machine".into(), |_, arch, _| arch == "x86_64"),
                6 => ("sys_platform == 'win32'".into(), |_, _, _| false),
                7 => ("os_name != 'nt'".into(), |_, _, _| true),
                8 => ("extra == 'fast.mode'".into(), |_, _, _| true),
                _ => ("extra == 'slow'".into(), |_, _, _| false),
            };
            (text, Platforms::matching(|minor, arch| holds(minor, arch, n)))
        });
        comparison.prop_recursive(4, 30, 3, |inner| {
            [inner.clone(), inner.clone(), inner].prop_map(|[a, b, c]| {
                (format!("({} or {} and {})", a.0, b.0, c.0), a.1 | (b.1 & c.1))
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_marker_holds_where_it_should_and_is_written_back_alike((text, expected) in markers()) {
            prop_assert_eq!(parse(&text), Some(expected));
            if !expected.is_empty() {
                prop_assert_eq!(Platforms::of_marker(expected.marker().as_deref(), ""), Some(expected));
            }
        }

        #[test]
        fn a_marker_that_is_cut_short_is_malformed((text, _) in markers(), cut in 0..1000_usize) {
            prop_assert_eq!(parse(&text[..cut % text.len()]), None);
        }
    }

    #[test]
    fn unknown_variables_and_endless_nesting_are_malformed() {
        let deep = format!("{}os_name == 'a'{}", "(".repeat(100_000), ")".repeat(100_000));
        for marker in ["python == '3'", "os_name not == 'a'", "os_name == 'a' é", &deep] {
            assert_eq!(parse(marker), None);
        }
    }
}
