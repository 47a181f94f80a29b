//! NumPy's `.npy` files, and `.npz` archives of them.

use std::io::{Cursor, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use vkseq_onnx::{Array, ElementType};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

pub type Arrays = std::collections::BTreeMap<String, Array>;

const TYPES: [(ElementType, &str); 12] = [
    (ElementType::Bool, "b1"),
    (ElementType::U8, "u1"),
    (ElementType::I8, "i1"),
    (ElementType::U16, "u2"),
    (ElementType::I16, "i2"),
    (ElementType::U32, "u4"),
    (ElementType::I32, "i4"),
    (ElementType::U64, "u8"),
    (ElementType::I64, "i8"),
    (ElementType::F16, "f2"),
    (ElementType::F32, "f4"),
    (ElementType::F64, "f8"),
];

/// NumPy too refuses a longer one.
const MOST_HEADER_BYTES: u64 = 10_000;

pub fn array(mut file: impl Read) -> Result<Array> {
    let mut start = Vec::new();
    file.by_ref().take(MOST_HEADER_BYTES).read_to_end(&mut start)?;
    // The parser's time doubles with each bracket within another. Numbers need two, and records more.
    ensure!(brackets_of_header(&start) <= 2, "holds records, not numbers");
    let mut start = &start[..];
    let header = NpyHeader::from_reader(&mut start).context("is no NumPy array")?;
    let DType::Plain(kind) = header.dtype() else { bail!("holds records, not numbers") };
    let (element_type, _) = TYPES
        .into_iter()
        .find(|(_, own)| kind.to_string()[1..] == **own)
        .with_context(|| format!("holds {kind}, which no model takes"))?;
    let (shape, size) =
        (Vec::from_iter(header.shape().iter().map(|&extent| extent as usize)), element_type.size());
    let mut bytes = Vec::new();
    start.chain(file).take(header.len().saturating_mul(size as u64)).read_to_end(&mut bytes)?;
    if kind.endianness() == Endianness::Big {
        bytes.chunks_mut(size).for_each(<[u8]>::reverse);
    }
    let stored = Array::new(element_type, &shape, bytes).context("is damaged or cut short")?;
    if header.order() == Order::C {
        return Ok(stored);
    }
    // NumPy saves a transposed array column by column.
    let place = |index: usize| {
        shape
            .iter()
            .zip(header.strides())
            .rfold((index, 0), |(rest, place), (extent, &stride)| {
                (rest / extent, place + rest % extent * stride as usize)
            })
            .1
    };
    let by_rows =
        (0..header.len() as usize).flat_map(|index| &stored.bytes()[place(index) * size..][..size]);
    Ok(Array::new(element_type, &shape, by_rows.copied().collect())?)
}

fn brackets_of_header(file: &[u8]) -> usize {
    let (length, text) = match file.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ref text @ ..]) => (u32::from_le_bytes([a, b, 0, 0]), text),
        Some(&[_, _, a, b, c, d, ref text @ ..]) => (u32::from_le_bytes([a, b, c, d]), text),
        _ => return 0,
    };
    text.iter().take(length as usize).filter(|byte| b"{[(".contains(byte)).count()
}

pub fn arrays(bytes: Vec<u8>) -> Result<Arrays> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).context("is no NumPy archive")?;
    let mut all = Arrays::new();
    for number in 0..archive.len() {
        let member = archive.by_index(number)?;
        let name = member.name().strip_suffix(".npy").unwrap_or(member.name()).to_owned();
        let array = array(member).with_context(|| format!("`{name}`"))?;
        ensure!(all.insert(name.clone(), array).is_none(), "holds `{name}` twice");
    }
    Ok(all)
}

/// NumPy has no bf16, which becomes f32.
pub fn array_file(array: &Array) -> Result<Vec<u8>> {
    let Some((_, code)) = TYPES.into_iter().find(|(own, _)| *own == array.element_type()) else {
        return array_file(&array.cast(ElementType::F32));
    };
    let (shape, mut file) =
        (Vec::from_iter(array.shape().iter().map(|&extent| extent as u64)), Vec::new());
    WriteOptions::new_header_only()
        .dtype(DType::Plain(format!("<{code}").parse()?))
        .shape(&shape)
        .writer(&mut file)
        .write_header_only()?;
    file.extend(array.bytes());
    Ok(file)
}

pub fn archive(arrays: &[(String, Array)]) -> Result<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        archive.start_file(
            format!("{name}.npy"),
            SimpleFileOptions::default()
                .compression_method(CompressionMethod::Stored)
                .large_file(true),
        )?;
        archive.write_all(&array_file(array)?)?;
    }
    Ok(archive.finish()?.into_inner())
}
