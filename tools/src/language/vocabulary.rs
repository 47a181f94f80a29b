//! Between text and ids.

use std::collections::{HashMap, HashSet};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::console::note;

const END_OF_LINE: &str = "<eos>";
/// What corpora such as the Penn Treebank put in place of rare words.
const UNKNOWN: &str = "<unk>";

/// How a text is cut up.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tokens {
    /// Each Unicode character
    Char,
    /// What white space divides, and `<eos>` for each line end
    Word,
}

impl Tokens {
    pub fn split(self, text: &str) -> Box<dyn Iterator<Item = &str> + '_> {
        match self {
            Self::Char => Box::new(text.split_inclusive(|_| true)),
            Self::Word => Box::new(text.split_inclusive('\n').flat_map(|line| {
                line.split_whitespace().chain(line.ends_with('\n').then_some(END_OF_LINE))
            })),
        }
    }
}

#[derive(Clone)]
pub struct Vocabulary {
    pub tokens: Tokens,
    /// A token's place is its id.
    pub list: Vec<String>,
}

impl Vocabulary {
    /// Every token of these texts, sorted.
    pub fn of<'a>(tokens: Tokens, texts: impl Iterator<Item = &'a str>) -> Self {
        let distinct: HashSet<_> = texts.flat_map(|text| tokens.split(text)).collect();
        let mut list: Vec<_> = distinct.into_iter().map(str::to_owned).collect();
        list.sort();
        Self { tokens, list }
    }

    /// A token that is not listed counts as `<unk>`, or without that is left out, with a note.
    pub fn encode(&self, text: &str, name: &str) -> Vec<u32> {
        let ids: HashMap<_, _> = self.list.iter().map(String::as_str).zip(0u32..).collect();
        let (stand_in, mut unknown) = (ids.get(UNKNOWN), Vec::new());
        let encoded = self.tokens.split(text).filter_map(|token| {
            ids.get(token).or_else(|| {
                unknown.push(token);
                stand_in
            })
        });
        let encoded = encoded.copied().collect();
        if let [first, ..] = unknown[..] {
            let fate = if stand_in.is_some() { "read as <unk>" } else { "left out" };
            let count = unknown.len();
            note(format_args!("{name}: {count} unknown token(s) {fate}, the first {first:?}"));
        }
        encoded
    }

    /// The id that a text with no prompt follows.
    pub fn line_end(&self) -> u32 {
        let token = self.tokens.split("\n").next();
        self.list.iter().position(|other| Some(other.as_str()) == token).unwrap_or(0) as u32
    }

    /// The text of `ids` as it goes on after `before`.
    pub fn decode(&self, ids: &[u32], before: &str) -> String {
        let mut text = String::new();
        let mut is_apart = before.is_empty() || before.ends_with(char::is_whitespace);
        for token in ids.iter().filter_map(|&id| self.list.get(id as usize)) {
            match (self.tokens, token.as_str()) {
                (Tokens::Word, END_OF_LINE) => text.push('\n'),
                (Tokens::Word, word) if !is_apart => text.extend([" ", word]),
                (_, token) => text.push_str(token),
            }
            is_apart = text.ends_with('\n');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_split_at_white_space_and_joined_again() {
        let text = " the\tcat  sat \n\nthe end\n";
        let vocabulary = Vocabulary::of(Tokens::Word, [text].into_iter());
        assert_eq!(vocabulary.list, ["<eos>", "cat", "end", "sat", "the"]);
        let ids = vocabulary.encode(text, "text");
        assert_eq!(ids, [4, 1, 3, 0, 0, 4, 2, 0]);
        assert_eq!(vocabulary.decode(&ids, ""), "the cat sat\n\nthe end\n");
        assert_eq!(vocabulary.decode(&ids[1..3], "the"), " cat sat");
    }

    #[test]
    fn an_unknown_token_is_unk_or_left_out() {
        let encode = |known| Vocabulary::of(Tokens::Word, [known].into_iter()).encode("a z b", "");
        assert_eq!(encode("<unk> a b"), [1, 0, 2]);
        assert_eq!(encode("a b"), [0, 1]);
    }

    #[test]
    fn a_character_is_one_token_however_many_bytes_it_has() {
        assert_eq!(Vec::from_iter(Tokens::Char.split("é漢\n")), ["é", "漢", "\n"]);
    }
}
