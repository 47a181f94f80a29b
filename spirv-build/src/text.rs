//! Finds and replaces in WGSL text.
//!
//! Build scripts are not optimised, and a pattern that is tried at every byte of every variant would
//! take minutes. So each search starts from a plain word.

use std::ops::Range;

use regex_lite::{Captures, Regex};

/// For text that starts with a keyword.
pub struct Pattern {
    keyword: &'static str,
    whole: Regex,
}

impl Pattern {
    pub fn new(keyword: &'static str, rest: &str) -> Self {
        let whole = Regex::new(&format!("^{keyword}{rest}")).expect("our patterns are valid");
        Self { keyword, whole }
    }

    /// Each match with its start, from which its captures count.
    pub fn matches<'t>(&self, text: &'t str) -> impl Iterator<Item = (usize, Captures<'t>)> {
        places_of(text, self.keyword)
            .filter_map(|start| Some((start, self.whole.captures(&text[start..])?)))
    }

    pub fn ranges(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.matches(text).map(|(start, found)| start..start + found[0].len())
    }
}

/// Where it stands as a whole word.
fn places_of(text: &str, word: &str) -> impl Iterator<Item = usize> {
    let joins = |letter: char| letter.is_alphanumeric() || letter == '_';
    text.match_indices(word).map(|(start, _)| start).filter(move |&start| {
        !text[..start].ends_with(joins) && !text[start + word.len()..].starts_with(joins)
    })
}

pub fn replace_word(text: &mut String, word: &str, with: &str) {
    for start in Vec::from_iter(places_of(text, word)).into_iter().rev() {
        text.replace_range(start..start + word.len(), with);
    }
}

/// With a space for each byte of a comment but its line ends, so that all else keeps its place.
pub fn without_comments(mut text: &str) -> String {
    let mut code = String::with_capacity(text.len());
    while let Some((before, after)) = text.find('/').map(|start| text.split_at(start)) {
        let comment = match after.get(..2) {
            Some("//") => Some(after.find('\n').unwrap_or(after.len())),
            Some("/*") => after[2..].find("*/").map(|end| end + 4),
            _ => None,
        };
        code.extend([before, &comment.map_or("/".into(), |length| blank(&after[..length]))]);
        text = &after[comment.unwrap_or(1)..];
    }
    code + text
}

pub fn blank(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(|line| " ".repeat(line.len()))).join("\n")
}

#[test]
fn comments_go_and_words_are_whole() {
    let text = "a / b // c /* d\n/* é\n// */ e /*/ f";
    assert_eq!(without_comments(text), "a / b          \n     \n      e /*/ f");
    let mut text = "A AB _A A_ (A) éA A".to_owned();
    replace_word(&mut text, "A", "f(A)");
    assert_eq!(text, "f(A) AB _A A_ (f(A)) éA f(A)");
}
