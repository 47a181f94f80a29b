//! Connectionist temporal classification, of one row.

use super::Real;

/// What a path of classes reads as.
pub fn collapsed(path: &[usize], blank: usize) -> Vec<usize> {
    path.chunk_by(usize::eq).map(|run| run[0]).filter(|&class| class != blank).collect()
}

/// The negative log-likelihood of the labels, from the logarithms of each step's probabilities.
pub fn ctc(logs: &[&[Real]], labels: &[usize], blank: usize) -> Real {
    let states =
        Vec::from_iter([blank].into_iter().chain(labels.iter().flat_map(|&label| [label, blank])));
    let total = |terms: &[Option<Real>]| {
        let largest = terms.iter().flatten().map(|term| term.value).reduce(f64::max)?;
        Some(
            terms.iter().flatten().map(|&term| (term - largest).exp()).sum::<Real>().ln() + largest,
        )
    };
    let mut reached = vec![None; states.len()];
    reached[0] = Some(Real::from(0.0));
    for step in logs {
        let next = (0..states.len()).map(|at| {
            let furthest = if at >= 2 && states[at] != states[at - 2] { 2 } else { at.min(1) };
            Some(total(&reached[at - furthest..=at])? + step[states[at]])
        });
        reached = next.collect();
    }
    total(&reached[states.len().saturating_sub(2)..]).map_or(f64::INFINITY.into(), |sum| sum * -1.0)
}

#[test]
fn the_likelihood_is_the_sum_over_all_paths() {
    let chances =
        [[0.2, 0.5, 0.3], [0.6, 0.1, 0.3], [0.1, 0.1, 0.8], [0.3, 0.4, 0.3], [0.7, 0.2, 0.1]];
    let logs = chances.map(|step| step.map(|chance| Real::from(chance).ln()));
    for labels in [&[][..], &[2], &[0, 2], &[2, 2], &[0, 0, 2], &[0, 0, 0], &[2, 2, 2, 0]] {
        let mut sum = 0f64;
        crate::array::for_each_index(&[3; 5], |path| {
            if collapsed(path, 1) == labels {
                sum += path.iter().zip(chances).map(|(&class, step)| step[class]).product::<f64>();
            }
        });
        let loss = ctc(&logs.each_ref().map(|step| &step[..]), labels, 1).value;
        assert!(((-loss).exp() - sum).abs() < 1e-12, "{labels:?}: {loss}");
    }
}
