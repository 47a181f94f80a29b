//! 65,536 ids into a table of GPT-2's size.

use anyhow::Result;
use ndarray::{Array2, Axis};
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use vkseq::ops::{self, Bags, Embedding, Gradient};

use crate::data::{Data, Expected};
use crate::measure::Work;
use crate::name::Name;

const IDS: usize = 65_536;
const TABLE: [usize; 2] = [50_257, 768];
const BAG: usize = 32;

fn ids(data: &mut Data, name: &Name) -> Result<Vec<usize>> {
    if !name.has("zipf") {
        return Ok(data.ids(IDS, TABLE[0]));
    }
    let zipf = WeightedIndex::new((1..=TABLE[0]).map(|rank| 1.0 / rank as f64))?;
    Ok(zipf.sample_iter(&mut data.random).take(IDS).collect())
}

pub fn lookup(data: &mut Data, name: &Name) -> Result<Work> {
    let (ids, table, y) =
        (ids(data, name)?, data.uniform(TABLE, 1.0), data.output(&[IDS, TABLE[1]])?);
    let expected = Expected::new("y", &y, table.select(Axis(0), &ids).view(), 0.0);
    let (ids, table) = (data.upload_ids(&ids)?, data.upload(&table)?);
    Ok(Work::new(&data.device, [expected], move |rec| {
        ops::embedding(rec, &ids, &table, &y, &Embedding::default())
    }))
}

pub fn bags(data: &mut Data, name: &Name) -> Result<Work> {
    let (ids, table, y) =
        (ids(data, name)?, data.uniform(TABLE, 1.0), data.output(&[IDS / BAG, TABLE[1]])?);
    let mut sums = Array2::zeros([IDS / BAG, TABLE[1]]);
    for (place, &id) in ids.iter().enumerate() {
        sums.row_mut(place / BAG).scaled_add(1.0, &table.row(id));
    }
    let expected = Expected::new("y", &y, sums.view(), data.tolerance());
    let (ids, table) = (data.upload_ids(&ids)?, data.upload(&table)?);
    let offsets = data.upload_ids(&Vec::from_iter((0..IDS).step_by(BAG)))?;
    Ok(Work::new(&data.device, [expected], move |rec| {
        ops::embedding(rec, &ids, &table, &y, &Embedding::default().bags(Bags::new(&offsets)))
    }))
}

/// With the zeroing of the table.
pub fn gradient(data: &mut Data, name: &Name) -> Result<Work> {
    let (ids, d_y, d_table) =
        (ids(data, name)?, data.uniform([IDS, TABLE[1]], 1.0), data.output(&TABLE)?);
    let mut sums = Array2::zeros(TABLE);
    for (&id, row) in ids.iter().zip(d_y.rows()) {
        sums.row_mut(id).scaled_add(1.0, &row);
    }
    let expected = Expected::new("d_weight", &d_table, sums.view(), data.gradient_tolerance());
    let (ids, d_y) = (data.upload_ids(&ids)?, data.upload(&d_y)?);
    Ok(Work::new(&data.device, [expected], move |rec| {
        ops::embedding_backward(rec, &ids, &d_y, Gradient::Set(&d_table), &Embedding::default())
    }))
}
