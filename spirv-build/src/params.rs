//! Joins the `struct Params` of several files into one, so that each declares what it reads.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::link::Linked;
use crate::text::{Pattern, blank, without_comments};

static STRUCT: LazyLock<Pattern> =
    LazyLock::new(|| Pattern::new("struct", r"\s+Params\s*\{([^}]*)\}"));
static VARIABLE: LazyLock<Pattern> =
    LazyLock::new(|| Pattern::new("var<immediate>", r"\s+params\s*:\s*Params\s*;"));

struct Member {
    /// Such as `size: vec2u`.
    text: String,
    origin: (usize, usize),
}

/// The members of each `struct Params` in the text, which has no comments.
fn members(code: &str, linked: &Linked) -> Vec<Member> {
    let mut members = Vec::new();
    for (start, found) in STRUCT.matches(code) {
        let Some(body) = found.get(1) else { continue };
        let mut line = code[..start + body.start()].matches('\n').count();
        for text in body.as_str().split(',') {
            let own_line = line + text.trim_end().matches('\n').count();
            line += text.matches('\n').count();
            let text = Vec::from_iter(text.split_whitespace()).join(" ");
            if !text.is_empty() {
                members.push(Member { text, origin: linked.origins[own_line] });
            }
        }
    }
    members
}

/// A lone struct stays as it is.
pub fn join(linked: &mut Linked) {
    let code = without_comments(&linked.text);
    if STRUCT.matches(&code).count() < 2 {
        return;
    }
    let mut members = members(&code, linked);
    // The widest first, which leaves the least padding.
    members.sort_by_key(|member| {
        ["vec4", "vec3", "vec2", ""].iter().position(|ty| member.text.contains(ty))
    });
    for range in STRUCT.ranges(&code).chain(VARIABLE.ranges(&code).skip(1)) {
        linked.text.replace_range(range.clone(), &blank(&code[range]));
    }
    let mut lines = vec![("struct Params {".to_owned(), (0, 1))];
    for Member { text, origin } in members {
        let line = format!("    {text},");
        if lines.iter().all(|(other, _)| *other != line) {
            lines.push((line, origin));
        }
    }
    for (line, origin) in lines.into_iter().chain([("}".to_owned(), (0, 1))]) {
        linked.text.extend([&line, "\n"]);
        linked.origins.push(origin);
    }
}

/// For each member's name, the place of its file among the linked ones.
pub fn files(linked: &Linked) -> BTreeMap<String, usize> {
    let members = members(&without_comments(&linked.text), linked).into_iter();
    let named = members
        .filter_map(|member| Some((member.text.split_once(':')?.0.trim().into(), member.origin.0)));
    named.collect()
}
