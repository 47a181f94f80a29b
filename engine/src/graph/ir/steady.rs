//! Work on constants alone is known by a digest of how it is made, so that it is done once for all graphs.
//!
//! Its results stay with the largest array that they were made from, and so last as long as a model's weights do.

use std::any::Any;
use std::collections::VecDeque;
use std::io::Write;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use twox_hash::XxHash3_128;

use super::{Checked, Layout, Node, Primitive, Replaced, Value, fold, in_order};

/// What is kept with an array is bounded, since each new length may take another slice of it. The least lately used goes.
const MOST_KEPT: usize = 64;
const KEPT_PER_BYTE: usize = 8;
const KEPT_BYTES: usize = 1 << 14;

/// All clones of an array share one.
#[derive(Default)]
pub struct Memo {
    contents: OnceLock<u128>,
    kept: Mutex<VecDeque<Kept>>,
}

struct Kept {
    digest: u128,
    bytes: usize,
    result: Arc<dyn Any + Send + Sync>,
}

/// How a steady value is made.
#[derive(Clone)]
pub struct Origin {
    pub digest: u128,
    /// The bytes and the memo of the largest array that it is made from.
    home: Option<(usize, Arc<Memo>)>,
}

impl Origin {
    /// Of the same thing in a view, with whatever else `detail` tells apart.
    pub fn seen_as(&self, view: &Layout, detail: &[usize]) -> Self {
        let mut text = Vec::with_capacity(256);
        self.describe(view, &mut text);
        text.extend_from_slice(bytemuck::cast_slice(detail));
        Self { digest: XxHash3_128::oneshot(&text), home: self.home.clone() }
    }

    fn describe(&self, Layout { shape, strides, offset }: &Layout, text: &mut Vec<u8>) {
        text.extend_from_slice(&self.digest.to_le_bytes());
        text.extend_from_slice(bytemuck::cast_slice(&[shape.len(), *offset]));
        text.extend_from_slice(bytemuck::cast_slice(shape));
        text.extend_from_slice(bytemuck::cast_slice(strides));
    }

    fn recall<T: Clone + 'static>(&self) -> Option<T> {
        let kept = self.home.as_ref()?.1.kept.lock();
        kept.iter()
            .filter(|kept| kept.digest == self.digest)
            .find_map(|kept| kept.result.downcast_ref().cloned())
    }

    /// Whether something holds of it, which is found out only the first time.
    pub fn once(&self, holds: impl FnOnce() -> Checked<bool>) -> Checked<bool> {
        self.recall().map_or_else(|| holds().inspect(|&truth| self.keep(Arc::new(truth), 1)), Ok)
    }

    pub fn keep(&self, result: Arc<dyn Any + Send + Sync>, bytes: usize) {
        let Some((source_bytes, memo)) = &self.home else { return };
        let mut kept = memo.kept.lock();
        let earlier = kept.iter().position(|kept| Arc::ptr_eq(&kept.result, &result));
        earlier.map(|place| kept.remove(place));
        kept.push_front(Kept { digest: self.digest, bytes, result });
        let mut total = 0;
        let fitting = kept.iter().take(MOST_KEPT).take_while(|kept| {
            total += kept.bytes;
            total <= KEPT_BYTES + KEPT_PER_BYTE * source_bytes
        });
        let count = fitting.count().max(1);
        let dropped = kept.split_off(count);
        // Freeing may take the application's allocator lock.
        drop(kept);
        drop(dropped);
    }
}

impl Node {
    /// Once its inputs have theirs.
    fn new_origin(&self) -> Origin {
        static UNLIKE_ANY_OTHER: AtomicU64 = AtomicU64::new(0);
        let mut text = Vec::with_capacity(512);
        match &self.primitive {
            Primitive::Constant(array) => {
                let hash =
                    || XxHash3_128::oneshot_with_seed(array.element_type() as u64, array.bytes());
                let digest = *array.memo.contents.get_or_init(hash);
                return Origin { digest, home: Some((array.bytes().len(), array.memo.clone())) };
            }
            Primitive::Custom(_) | Primitive::Loop(_) | Primitive::Backward(_) => {
                text.extend(UNLIKE_ANY_OTHER.fetch_add(1, Ordering::Relaxed).to_le_bytes());
            }
            other => _ = write!(text, "{other:?}"),
        }
        text.push(self.element_type as u8);
        self.shapes.iter().for_each(|shape| text.extend_from_slice(bytemuck::cast_slice(shape)));
        let mut home = None::<&(usize, _)>;
        for input in &self.inputs {
            let origin = input.node.origin.get().expect("inputs come first");
            origin.describe(&input.layout, &mut text);
            text.extend([input.result as u8, input.element_type() as u8]);
            home = origin.home.iter().chain(home).max_by_key(|(bytes, _)| *bytes);
        }
        Origin { digest: XxHash3_128::oneshot(&text), home: home.cloned() }
    }
}

impl Value {
    /// That of its node, which is steady.
    pub fn origin(&self) -> &Origin {
        if self.node.inputs.is_empty() {
            return self.node.origin.get_or_init(|| self.node.new_origin());
        }
        for node in in_order(slice::from_ref(self), |node| node.origin.get().is_none()) {
            node.origin.get_or_init(|| node.new_origin());
        }
        self.node.origin.get().expect("it has just been set")
    }

    /// The same as a constant, if the host can compute it, however long that takes the first time.
    pub fn known(&self) -> Checked<Option<Self>> {
        if !self.node.is_steady || self.array().is_some() {
            return Ok(self.array().map(|_| self.clone()));
        }
        let origin = self.origin();
        if let Some(array) = origin.recall() {
            return Ok(Some(
                Self::held_in(array, self.element_type()).with_layout(self.layout.clone()),
            ));
        }
        let mut folded = Replaced::default();
        let is_computed = |node: &Node| !matches!(node.primitive, Primitive::Constant(_));
        for node in in_order(slice::from_ref(self), is_computed) {
            let inputs = node.inputs.iter().map(|input| match folded.get(&input.id()) {
                Some(constant) => constant[0].with_layout(input.layout.clone()),
                None => input.clone(),
            });
            let inputs = Vec::from_iter(inputs);
            let Some(array) =
                fold::fold(&node.primitive, &inputs, node.element_type, &node.shapes[0])?
            else {
                return Ok(None);
            };
            folded.insert(Arc::as_ptr(node), vec![Self::held_in(array, node.element_type)]);
        }
        let constant = &folded[&self.id()][0];
        let array = constant.array().expect("it has been folded");
        origin.keep(Arc::new(array.clone()), array.bytes().len());
        Ok(Some(constant.with_layout(self.layout.clone())))
    }
}
