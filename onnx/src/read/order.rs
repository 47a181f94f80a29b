//! Puts each node after those that it reads.

use rustc_hash::FxHashMap;
use vkseq::graph::import::{bail, ensure};

use super::Node;

/// Leaves out the nodes that no output depends on. A name that no node gives is taken to come from outside.
pub fn sorted(nodes: Vec<Node>, outputs: &[&str]) -> Result<Vec<Node>, String> {
    let mut makers = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            ensure!(
                makers.insert(name.as_str(), index).is_none(),
                "has two nodes that give `{name}`"
            );
        }
    }
    let (mut places, mut is_open, mut count) =
        (vec![None; nodes.len()], vec![false; nodes.len()], 0);
    // Each name is met twice: before its node's inputs, and after them.
    let mut stack = Vec::from_iter(outputs.iter().rev().map(|&name| (name, false)));
    while let Some((name, has_inputs)) = stack.pop() {
        let Some(&index) = makers.get(name).filter(|&&index| places[index].is_none()) else {
            continue;
        };
        if has_inputs {
            (places[index], count) = (Some(count), count + 1);
        } else if is_open[index] {
            let mut circle = Vec::from_iter(
                stack
                    .iter()
                    .filter(|open| open.1)
                    .map(|open| open.0)
                    .skip_while(|open| makers[open] != index),
            );
            circle.truncate(8);
            bail!("has nodes that go in a circle, through `{}`", circle.join("`, `"));
        } else {
            is_open[index] = true;
            stack.push((name, true));
            stack.extend(nodes[index].names_read().into_iter().rev().map(|name| (name, false)));
        }
    }
    let mut placed =
        Vec::from_iter(places.into_iter().zip(nodes).filter(|(place, _)| place.is_some()));
    placed.sort_by_key(|&(place, _)| place);
    Ok(placed.into_iter().map(|(_, node)| node).collect())
}
