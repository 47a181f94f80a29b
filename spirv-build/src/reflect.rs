//! Reads from a module everything that the host must know or decide.

use std::collections::{BTreeMap, BTreeSet};

use naga::{
    AddressSpace, ArraySize, Block, Expression, Function, Handle, Literal, Module, Scalar,
    ScalarKind, Span, Statement, StorageAccess, TypeInner,
};

use crate::derived::{rust_expression, variable};
use crate::link::Linked;
use crate::overrides::Declared;

/// The least that Vulkan guarantees.
const MAX_PUSH_BYTES: u32 = 128;

/// The file with `#arguments` that something belongs to. None for the kernel's own.
pub type Group = Option<String>;

#[derive(Clone)]
pub struct Interface {
    pub bindings: Vec<Binding>,
    /// Those that the host decides.
    pub params: Vec<Param>,
    pub push_bytes: u32,
    /// In the order of their specialisation ids.
    pub overrides: Vec<Override>,
    pub constants: Vec<Constant>,
    /// A Rust expression over the overrides, as is `shared_bytes`.
    pub threads: String,
    pub shared_bytes: String,
}

#[derive(Clone)]
pub struct Binding {
    pub slot: u32,
    pub name: String,
    pub writes: bool,
    pub optional: bool,
    /// Which word of the push constants takes the tensor's start.
    pub start_word: Option<u32>,
    /// Where every view of it is of floats of one size.
    pub float_bits: Option<u8>,
    pub group: Group,
}

#[derive(Clone)]
pub struct Param {
    pub name: String,
    pub word: u32,
    pub kind: ScalarKind,
    pub components: u32,
    pub is_read: bool,
    pub group: Group,
}

#[derive(Clone)]
pub enum Override {
    Chosen(Declared, Group),
    /// A Rust expression over the overrides before it.
    Derived(String),
}

#[derive(Clone)]
pub struct Constant {
    pub name: String,
    pub value: u32,
    pub group: Group,
}

impl Interface {
    /// Also drops from `module` all that the entry point does not use. `widened` has the true types
    /// of the overrides that are not `u32`.
    pub fn reflect(
        module: &mut Module,
        linked: &Linked,
        widened: &BTreeMap<String, Declared>,
    ) -> Result<Self, String> {
        let group = |span: Span| linked.group_of(linked.origin(span)?.0);
        // The shortest name on a binding is the binding's, even where only another view is used.
        let mut names = BTreeMap::new();
        let mut globals = Vec::from_iter(module.global_variables.iter());
        globals.sort_by_key(|(_, global)| global.name.as_ref().map(String::len));
        for (handle, global) in globals {
            if let (Some(binding), Some(name)) = (&global.binding, &global.name) {
                let span = module.global_variables.get_span(handle);
                names.entry(binding.binding).or_insert_with(|| (name.clone(), group(span)));
            }
        }
        let constants = module.constants.iter().filter_map(|(handle, constant)| {
            let Expression::Literal(Literal::U32(value)) = module.global_expressions[constant.init]
            else {
                return None;
            };
            Some(Constant {
                name: constant.name.clone()?,
                value,
                group: group(module.constants.get_span(handle)),
            })
        });
        let constants = constants.collect();
        naga::compact::compact(module, naga::compact::KeepUnused::No);

        let uses = ParamUses::of(module);
        let (mut params, push_bytes) = params(module, linked, &uses)?;
        let bindings = names.into_iter().filter_map(|(slot, (name, group))| {
            let start = params.iter().position(|param| param.name == format!("{name}_at"));
            let (access, float_bits) = views(module, slot)?;
            Some(Binding {
                slot,
                name,
                writes: access.contains(StorageAccess::STORE),
                optional: start.is_some_and(|start| uses.asked_if_given.contains(&start)),
                start_word: start.map(|start| params[start].word),
                float_bits,
                group,
            })
        });
        let bindings: Vec<_> = bindings.collect();
        params
            .retain(|param| bindings.iter().all(|binding| binding.start_word != Some(param.word)));

        let overrides = module.overrides.iter().map(|(handle, declared)| {
            let name = declared.name.clone().unwrap_or_default();
            if module.types[declared.ty].inner != TypeInner::Scalar(Scalar::U32) {
                return Err(format!(
                    "the override `{name}` must be a u32, or else an i32, f32 or bool with no value"
                ));
            }
            declared.init.map_or_else(
                || {
                    let plain = Declared { name: name.clone(), kind: ScalarKind::Uint, part: None };
                    let own = widened.get(&name).unwrap_or(&plain);
                    let field = Declared { name: own.name.to_lowercase(), ..*own };
                    Ok(Override::Chosen(field, group(module.overrides.get_span(handle))))
                },
                |value| rust_expression(module, value).map(Override::Derived),
            )
        });
        Ok(Self {
            bindings,
            params,
            push_bytes,
            overrides: overrides.collect::<Result<_, _>>()?,
            constants,
            threads: threads(module)?,
            shared_bytes: shared_bytes(module),
        })
    }
}

/// What all variables on a binding may do, and the size of the floats that they all hold.
fn views(module: &Module, slot: u32) -> Option<(StorageAccess, Option<u8>)> {
    let float_bits = |ty: Handle<naga::Type>| {
        let TypeInner::Array { base, .. } = module.types[ty].inner else { return None };
        let scalar = module.types[base].inner.scalar()?;
        (scalar.kind == ScalarKind::Float).then_some(8 * scalar.width)
    };
    let views = module.global_variables.iter().filter_map(|(_, global)| match global.space {
        AddressSpace::Storage { access } if global.binding?.binding == slot => {
            Some((access, float_bits(global.ty)))
        }
        _ => None,
    });
    views.reduce(|all, view| (all.0 | view.0, all.1.filter(|_| all.1 == view.1)))
}

/// What the code does with the push constants, by their places in the struct.
#[derive(Default)]
struct ParamUses {
    read: BTreeSet<usize>,
    is_read_whole: bool,
    asked_if_given: BTreeSet<usize>,
}

impl ParamUses {
    fn of(module: &Module) -> Self {
        let mut uses = Self::default();
        let entries = module.entry_points.iter().map(|entry| &entry.function);
        for function in module.functions.iter().map(|(_, function)| function).chain(entries) {
            for (handle, expression) in function.expressions.iter() {
                uses.read.extend(member(module, function, handle));
                uses.is_read_whole |= matches!(*expression, Expression::Load { pointer } if is_params(module, function, pointer));
            }
            uses.find_givens(module, function, &function.body);
        }
        uses
    }

    fn find_givens(&mut self, module: &Module, function: &Function, block: &Block) {
        for statement in block.iter() {
            let inner: Vec<&Block> = match statement {
                Statement::Call { function: called, arguments, .. } => {
                    if module.functions[*called].name.as_deref() == Some("given")
                        && let [argument] = arguments[..]
                        && let Expression::Load { pointer } = function.expressions[argument]
                    {
                        self.asked_if_given.extend(member(module, function, pointer));
                    }
                    continue;
                }
                Statement::Block(block) => vec![block],
                Statement::If { accept, reject, .. } => vec![accept, reject],
                Statement::Loop { body, continuing, .. } => vec![body, continuing],
                Statement::Switch { cases, .. } => cases.iter().map(|case| &case.body).collect(),
                _ => continue,
            };
            inner.into_iter().for_each(|block| self.find_givens(module, function, block));
        }
    }
}

fn is_params(module: &Module, function: &Function, pointer: Handle<Expression>) -> bool {
    matches!(function.expressions[pointer], Expression::GlobalVariable(global)
        if module.global_variables[global].space == AddressSpace::Immediate)
}

/// The push constant that an expression points to.
fn member(module: &Module, function: &Function, pointer: Handle<Expression>) -> Option<usize> {
    let Expression::AccessIndex { base, index } = function.expressions[pointer] else {
        return None;
    };
    is_params(module, function, base).then_some(index as usize)
}

fn params(module: &Module, linked: &Linked, uses: &ParamUses) -> Result<(Vec<Param>, u32), String> {
    let mut globals = module.global_variables.iter().map(|(_, global)| global);
    let Some(block) = globals.find(|global| global.space == AddressSpace::Immediate) else {
        return Ok((Vec::new(), 0));
    };
    let TypeInner::Struct { members, span } = &module.types[block.ty].inner else {
        return Err("the push constants must be a struct".into());
    };
    if *span > MAX_PUSH_BYTES {
        return Err(format!("{span} bytes of push constants; the limit is {MAX_PUSH_BYTES}"));
    }
    let files = crate::params::files(linked);
    let params = members.iter().enumerate().map(|(place, member)| {
        let name = member.name.clone().unwrap_or_default();
        let (scalar, components) = match module.types[member.ty].inner {
            TypeInner::Scalar(scalar) => (scalar, 1),
            TypeInner::Vector { size, scalar } => (scalar, size as u32),
            _ => return Err(format!("the push constant `{name}` must be a scalar or a vector")),
        };
        Ok(Param {
            word: member.offset / 4,
            kind: scalar.kind,
            components,
            is_read: uses.is_read_whole || uses.read.contains(&place),
            group: files.get(&name).and_then(|&file| linked.group_of(file)),
            name,
        })
    });
    Ok((params.collect::<Result<_, _>>()?, *span))
}

fn threads(module: &Module) -> Result<String, String> {
    let [entry] = module.entry_points.as_slice() else {
        return Err("a kernel has exactly one entry point".into());
    };
    match entry.workgroup_size_overrides {
        Some([Some(size), ..]) => rust_expression(module, size),
        _ => Ok(entry.workgroup_size.iter().product::<u32>().to_string()),
    }
}

fn shared_bytes(module: &Module) -> String {
    let globals = module.global_variables.iter().map(|(_, global)| global);
    let sizes =
        globals.filter(|global| global.space == AddressSpace::WorkGroup).map(
            |global| match &module.types[global.ty].inner {
                TypeInner::Array { size: ArraySize::Pending(length), stride, .. } => {
                    format!("{stride} * {}", variable(length.index()))
                }
                fixed => fixed.size(module.to_ctx()).to_string(),
            },
        );
    sizes.fold("0".to_owned(), |sum, size| format!("{sum} + {size}"))
}
