//! Regular expressions in the syntax of RE2.
//!
//! `regex-syntax` reads the same operators, but other characters and classes: for it `\<` is an
//! assertion, `[a&&b]` an intersection and `\d` a digit of any script. So each token is first
//! respelled in a way that has only one reading.

use std::ops::Range;

use regex_automata::{Anchored, Input, MatchKind, meta};
use regex_lite::Regex;
use regex_syntax::ast::ClassAsciiKind;
use regex_syntax::hir::{Hir, HirKind};

use crate::error::{Error, Result, ensure, error, invalid};
use crate::sys::{Lazy, without_forks};

/// How often RE2 lets counted repetitions repeat anything, nested ones together.
const MAX_COUNT: u32 = 1000;

/// A compiled regular expression.
#[derive(Debug)]
pub struct Pattern {
    source: String,
    matcher: Matcher,
}

#[derive(Debug)]
enum Matcher {
    Re2(meta::Regex),
    Lite(Regex),
}

impl Pattern {
    /// The pattern that matches a text if `source` matches the whole of it.
    pub fn anchored(source: &str) -> Result<Self> {
        // Within the anchors, `a)(b` would pass.
        let mut alone = Respelling::of(source);
        alone.parse()?;
        let unquote = if alone.ends_quoted { r"\E" } else { "" };
        Self::new(&format!(r"\A(?:{source}{unquote})\z"))
    }

    /// The pattern of a stored executable, which may also use what `regex-lite` has and RE2 lacks.
    pub fn stored(source: &str) -> Result<Self> {
        Self::new(source).or_else(|error| {
            let matcher = Matcher::Lite(Regex::new(source).map_err(|_| error)?);
            Ok(Self { source: source.into(), matcher })
        })
    }

    fn new(source: &str) -> Result<Self> {
        let hir = Respelling::of(source).parse()?;
        let matcher = Matcher::Re2(compile(&hir, MatchKind::LeftmostFirst)?);
        Ok(Self { source: source.into(), matcher })
    }

    /// The text that it was compiled from.
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// Whether it matches anywhere in `text`.
    pub fn is_match(&self, text: &str) -> bool {
        match &self.matcher {
            Matcher::Re2(regex) => regex.is_match(text),
            // It has a lock inside.
            Matcher::Lite(regex) => without_forks(|| regex.is_match(text)),
        }
    }
}

/// A regular expression that finds the longest of the matches that start first.
#[derive(Debug)]
pub struct Search {
    source: String,
    first: meta::Regex,
    longest: meta::Regex,
}

impl Search {
    /// Compiles it.
    pub fn new(source: &str) -> Result<Self> {
        let hir = Respelling::of(source).parse()?;
        let first = compile(&hir, MatchKind::LeftmostFirst)?;
        Ok(Self { source: source.into(), first, longest: compile(&hir, MatchKind::All)? })
    }

    /// The text that it was compiled from.
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// The match that starts at this very position.
    pub fn at(&self, text: &str, start: usize) -> Option<Range<usize>> {
        text.is_char_boundary(start).then_some(())?;
        let rest = Input::new(text).range(start..).anchored(Anchored::Yes);
        Some(start..self.longest.search_half(&rest)?.offset())
    }

    /// The match from a position on, which may be past the end.
    pub fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        (from <= text.len()).then_some(())?;
        self.at(text, self.first.search(&Input::new(text).range(from..))?.start())
    }
}

fn compile(hir: &Hir, kind: MatchKind) -> Result<meta::Regex> {
    let config = meta::Config::new().match_kind(kind);
    let regex = meta::Builder::new().configure(config).build_from_hir(hir);
    regex.map_err(|_| not_valid("it is too large"))
}

fn not_valid(cause: impl std::fmt::Display) -> Error {
    invalid!("the pattern is not valid for RE2: {cause}")
}

/// The most copies of any one part that counted repetitions ask for.
fn copies(hir: &Hir) -> u32 {
    let within = hir.kind().subs().iter().map(copies).max().unwrap_or(1);
    match hir.kind() {
        HirKind::Repetition(by) => within.saturating_mul(by.max.unwrap_or(by.min).max(1)),
        _ => within,
    }
}

macro_rules! tokens {
    ($($name:ident = $syntax:literal;)+) => {
        $(static $name: Lazy<Regex> = Lazy::new(|| {
            Regex::new(concat!(r"\A(?s:", $syntax, ")")).expect("the token is well formed")
        });)+
    };
}

// What counts of each is its first group.
tokens! {
    REPETITION = r"([*+?]|\{(?:0|[1-9]\d{0,8})(?:,(?:0|[1-9]\d{0,8})?)?\})\??";
    NAMED_GROUP = r"(\(\?P?<(?:\w|[^[:ascii:]])+>)";
    FLAGS = r"(\(\?[-imsU]*[:)])";
    OPERATOR = r"([()|^$.]|\\[Az])";
    BOUNDARY = r"(\\[bB])";
    PERL_CLASS = r"\\([dDsSwW])";
    POSIX_CLASS = r"\[:(.*?):\]";
    OCTAL = r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})";
    HEXADECIMAL = r"\\x([[:xdigit:]]{2}|\{[[:xdigit:]]+\})";
}

/// A pattern of RE2 on its way to the syntax of `regex-syntax`.
struct Respelling<'a> {
    rest: &'a str,
    spelled: String,
    /// Whether the last `\Q` has no `\E`.
    ends_quoted: bool,
}

impl<'a> Respelling<'a> {
    fn of(source: &'a str) -> Self {
        Self { rest: source, spelled: String::new(), ends_quoted: false }
    }

    fn parse(&mut self) -> Result<Hir> {
        while !self.rest.is_empty() {
            match self.take(&REPETITION) {
                Some(repetition) => self.repetition(repetition)?,
                None => self.atom()?,
            }
        }
        // Its own message would quote the respelled text.
        let hir = regex_syntax::parse(&self.spelled).map_err(|error| match &error {
            regex_syntax::Error::Parse(error) => not_valid(error.kind()),
            other => not_valid(other),
        })?;
        let found = copies(&hir);
        ensure!(found <= MAX_COUNT, "a pattern repeats at most {MAX_COUNT} times, found {found}");
        Ok(hir)
    }

    fn take(&mut self, token: &Regex) -> Option<&'a str> {
        let groups = without_forks(|| token.captures(self.rest))?;
        self.rest = &self.rest[groups[0].len()..];
        groups.get(1).map(|group| group.as_str())
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Whether a repetition is lazy has no bearing on whether a text matches, or on the longest match.
    fn repetition(&mut self, operator: &str) -> Result<()> {
        if let Some(second) = self.take(&REPETITION) {
            return Err(not_valid(format_args!("{second} repeats the repetition {operator}")));
        }
        // After an empty quotation, a question mark would make the repetition before it lazy.
        self.spelled += if operator == "?" { "{0,1}" } else { operator };
        Ok(())
    }

    fn atom(&mut self) -> Result<()> {
        if self.take(&NAMED_GROUP).is_some() {
            self.spelled += "(";
        } else if let Some(flags) = self.take(&FLAGS) {
            self.spelled += flags;
        } else if self.rest.starts_with("(?") {
            let opening: String = self.rest.chars().take(4).collect();
            return Err(not_valid(format_args!("no group or flag starts with {opening}")));
        } else if let Some(operator) = self.take(&OPERATOR) {
            self.spelled += operator;
        } else if let Some(boundary) = self.take(&BOUNDARY) {
            self.spelled += &format!("(?-u:{boundary})");
        } else if self.skip(r"\Q") {
            let parts = self.rest.split_once(r"\E");
            let (quoted, rest) = parts.unwrap_or((self.rest, ""));
            self.spelled += &regex_syntax::escape(quoted);
            (self.rest, self.ends_quoted) = (rest, parts.is_none());
        } else if self.skip("[") {
            self.class()?;
        } else if !self.perl_class() {
            self.literal()?;
        }
        Ok(())
    }

    /// What follows an opening bracket.
    fn class(&mut self) -> Result<()> {
        let opening = if self.skip("^") { "[^" } else { "[" };
        self.spelled += opening;
        // The first member may be a closing bracket.
        self.member()?;
        while !self.skip("]") {
            self.member()?;
        }
        self.spelled += "]";
        Ok(())
    }

    fn member(&mut self) -> Result<()> {
        if let Some(name) = self.take(&POSIX_CLASS) {
            ClassAsciiKind::from_name(name.strip_prefix('^').unwrap_or(name))
                .ok_or_else(|| not_valid(format_args!("there is no class [:{name}:]")))?;
            self.spelled += &format!("[:{name}:]");
        } else if !self.perl_class() {
            self.literal()?;
            if !self.rest.starts_with("-]") && self.skip("-") {
                self.spelled += "-";
                self.literal()?;
            }
        }
        Ok(())
    }

    /// Takes `\d`, `\s`, `\w` or the opposite of one, if that is next.
    fn perl_class(&mut self) -> bool {
        let Some(letter) = self.take(&PERL_CLASS) else { return false };
        let members = match letter {
            "d" | "D" => "0-9",
            "s" | "S" => r"\t\n\f\r ",
            _ => "0-9A-Za-z_",
        };
        let negation = if matches!(letter, "D" | "S" | "W") { "^" } else { "" };
        self.spelled += &format!("[{negation}{members}]");
        true
    }

    fn literal(&mut self) -> Result<()> {
        let code = if let Some(digits) = self.take(&OCTAL) {
            u32::from_str_radix(digits, 8)
        } else if let Some(digits) = self.take(&HEXADECIMAL) {
            u32::from_str_radix(digits.trim_matches(['{', '}']), 16)
        } else {
            Ok(if self.skip(r"\") { self.escaped()? } else { self.character()? }.into())
        };
        self.spelled += &format!(r"\x{{{:x}}}", code.map_err(not_valid)?);
        Ok(())
    }

    fn escaped(&mut self) -> Result<char> {
        Ok(match self.character()? {
            'a' => '\x07',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            letter @ ('p' | 'P' | 'C') => {
                return Err(error!(UnsupportedOp, "\\{letter} is not supported in a pattern"));
            }
            sign if sign.is_ascii() && !sign.is_alphanumeric() => sign,
            other => {
                return Err(not_valid(format_args!("the escape \\{other} is not well formed")));
            }
        })
    }

    fn character(&mut self) -> Result<char> {
        let mut characters = self.rest.chars();
        let next = characters.next().ok_or_else(|| not_valid("it ends in a class or an escape"))?;
        self.rest = characters.as_str();
        Ok(next)
    }
}
