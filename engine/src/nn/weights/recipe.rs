//! Parameters that PyTorch computes from other tensors before each use, and saves as those.

use std::collections::BTreeSet;

use super::Weights;
use crate::Result;

/// Where the module that computes a parameter keeps its parts, between the layer's name and its own.
const PARAMETRIZATIONS: &str = "parametrizations.";

/// Parts have longer names, so this bounds how deep recipes nest.
const LONGEST_COMPUTED_NAME: usize = 512;

/// How to get a tensor.
pub(super) enum Recipe {
    /// Under this name.
    Stored(String),
    /// From `torch.nn.utils.prune`: the original and the mask.
    Pruned(Box<[Recipe; 2]>),
    /// From weight norm: the length and the direction.
    Normalised(Box<[Recipe; 2]>),
}

/// What to do when other tensors beside a stored one have names that extend its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    /// They may be anything, unless they are a known way to store a parameter.
    Tensor,
    /// They may change what PyTorch computes, so unknown ones are refused.
    Parameter,
}

impl Weights {
    /// None if nothing in the file is called so.
    pub(super) fn recipe(&self, name: &str, reading: Reading) -> Result<Option<Recipe>> {
        let plain = self.stored_name(name).map(|stored| Recipe::Stored(stored.into()));
        let is_pytorchs = ["weight", "bias"].iter().any(|word| last_part(name).contains(word));
        if plain.is_some() && !is_pytorchs && reading == Reading::Tensor {
            return Ok(plain);
        }
        if name.len() > LONGEST_COMPUTED_NAME {
            return Ok(plain);
        }
        let variants = self.variants(name);
        let suffixes = BTreeSet::from_iter(variants.iter().map(|(_, suffix)| *suffix));
        let (layer, own) = name.split_at(name.len() - last_part(name).len());
        let [beside, inside] = [format!("{name}_"), format!("{layer}{PARAMETRIZATIONS}{own}.")];
        let part = |start: &str, suffix: &str| self.needed(&format!("{start}{suffix}"), reading);
        let pair = |start, [first, second]: [&str; 2]| -> Result<_> {
            Ok(Box::new([part(start, first)?, part(start, second)?]))
        };
        let recipe = match Vec::from_iter(suffixes)[..] {
            ["raw"] => match self.wrapped_raw(name) {
                Some(raw) => self.needed(&raw, reading)?,
                None => part(&beside, "raw")?,
            },
            ["mask", "orig"] => Recipe::Pruned(pair(&beside, ["orig", "mask"])?),
            ["g", "v"] => Recipe::Normalised(pair(&beside, ["g", "v"])?),
            ["original0", "original1"] => {
                Recipe::Normalised(pair(&inside, ["original0", "original1"])?)
            }
            [] => return Ok(plain),
            _ if !is_pytorchs || (plain.is_some() && reading == Reading::Tensor) => {
                return Ok(plain);
            }
            _ => {
                let names = Vec::from_iter(variants.iter().take(8).map(|(variant, _)| variant));
                return Err(self.refuse(format!(
                    "has {names:?} for `{name}`, a form that vkseq does not compute; in PyTorch, make \
                     it a plain tensor (as `remove_spectral_norm` or `remove_parametrizations` does) \
                     and save again without these"
                )));
            }
        };
        self.check_parts(name, &recipe).map(|()| Some(recipe))
    }

    /// The names that extend a parameter's, each with the word that follows it.
    fn variants(&self, name: &str) -> Vec<(&str, &str)> {
        let (layer, own) = name.split_at(name.len() - last_part(name).len());
        let starts =
            [format!("{name}_"), format!("{name}."), format!("{layer}{PARAMETRIZATIONS}{own}.")];
        let extending = starts.iter().flat_map(|start| {
            self.names_from(start).map(|other| (other, first_word(&other[start.len()..])))
        });
        let wrapped = self.wrapped_raw(name).and_then(|raw| self.names_from(&raw).next());
        let extending = extending.filter(|(_, word)| !names_another_parameter(word));
        extending.chain(wrapped.map(|raw| (raw, "raw"))).collect()
    }

    /// fastai's weight dropout keeps the true matrix on the wrapper of the layer, which is `module`.
    fn wrapped_raw(&self, name: &str) -> Option<String> {
        let own = last_part(name);
        let raw = format!("{}{own}_raw", name.strip_suffix(own)?.strip_suffix("module.")?);
        self.stored_name(&raw).map(|_| raw.clone())
    }

    fn check_parts(&self, name: &str, recipe: &Recipe) -> Result<()> {
        let (parts, how) = match recipe {
            Recipe::Stored(_) => return Ok(()),
            Recipe::Pruned(parts) => (parts, "a tensor and its mask"),
            Recipe::Normalised(parts) => (parts, "the length and the direction of weight norm"),
        };
        let [first, second] = parts.each_ref().map(|part| self.shape_of(part));
        let kept = || first.iter().zip(second).filter(|&(&length, _)| length != 1);
        let is_length = first.is_empty()
            || (first.len() == second.len() && kept().count() <= 1 && kept().all(|(a, b)| a == b));
        let fit = if matches!(recipe, Recipe::Pruned(_)) { first == second } else { is_length };
        if fit {
            return Ok(());
        }
        let [first_name, second_name] = parts.each_ref().map(Recipe::shaped_like);
        Err(self.refuse(format!(
            "has `{first_name}` of shape {first:?} and `{second_name}` of shape {second:?} for \
             `{name}`, which are not {how}; in PyTorch, make it a plain tensor and save again"
        )))
    }

    pub(super) fn shape_of(&self, recipe: &Recipe) -> &[usize] {
        &self.stored(recipe.shaped_like()).1.shape
    }

    /// In f64, so that the result is rounded once.
    pub(super) fn compute(&self, recipe: &Recipe) -> Result<Vec<f64>> {
        match recipe {
            Recipe::Stored(name) => self.numbers(name),
            Recipe::Pruned(parts) => {
                let (original, mask) = (self.compute(&parts[0])?, self.compute(&parts[1])?);
                Ok(original.iter().zip(mask).map(|(value, kept)| value * kept).collect())
            }
            Recipe::Normalised(parts) => {
                let (lengths, direction) = (self.compute(&parts[0])?, self.compute(&parts[1])?);
                let [own, shape] = parts.each_ref().map(|part| self.shape_of(part));
                let axis = own.iter().position(|&length| length != 1);
                let inner: usize = axis.map_or(1, |axis| shape[axis + 1..].iter().product());
                let group = |at: usize| at / inner % lengths.len();
                let mut squares = vec![0.0; lengths.len()];
                direction.iter().enumerate().for_each(|(at, x)| squares[group(at)] += x * x);
                let scaled =
                    |(at, x): (usize, &f64)| x * lengths[group(at)] / squares[group(at)].sqrt();
                Ok(direction.iter().enumerate().map(scaled).collect())
            }
        }
    }
}

impl Recipe {
    /// The name of a stored tensor of its shape.
    fn shaped_like(&self) -> &str {
        match self {
            Self::Stored(name) => name,
            Self::Pruned(parts) => parts[0].shaped_like(),
            Self::Normalised(parts) => parts[1].shaped_like(),
        }
    }
}

/// A stored name as it begins for the parameter that it is a part of.
pub(in crate::nn) fn unparametrized(name: &str) -> String {
    name.replace(PARAMETRIZATIONS, "")
}

pub(super) fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn first_word(text: &str) -> &str {
    text.split(['_', '.']).next().unwrap_or(text)
}

/// As in `weight_ih`, `weight_ih_l0` and `weight_ih_l0_reverse`.
fn names_another_parameter(word: &str) -> bool {
    let is_layer = word.strip_prefix('l').is_some_and(|number| number.parse::<u16>().is_ok());
    is_layer || ["ih", "hh", "hr", "reverse"].contains(&word)
}
