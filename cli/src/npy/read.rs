//! Reads an .npy file of any order, byte order and real element type.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gatherfuse::ndarray::{ArrayD, ShapeBuilder};
use gatherfuse::{DType, Element, Tensor, f16};
use npyz::{DTypeError, Deserialize, NpyFile, Order, TypeChar, TypeRead};

use crate::convert::convert;
use crate::streams::{input_name, is_standard};

type Npy = NpyFile<BufReader<Box<dyn Read>>>;

/// The array in a file, converted to `dtype` if one is given, and its type before that. Integer types that kernels lack
/// are widened.
pub fn read(path: &Path, dtype: Option<DType>) -> Result<(Tensor, DType)> {
    let tensor = open(path).and_then(elements).with_context(|| format!("cannot read {}", input_name(path)))?;
    let stored = tensor.dtype();
    let dtype = dtype.unwrap_or(if stored == DType::U64 { DType::I64 } else { stored });
    let tensor = convert(tensor, dtype).with_context(|| format!("cannot use {}", input_name(path)))?;
    Ok((tensor, stored))
}

fn open(path: &Path) -> Result<Npy> {
    let source: Box<dyn Read> = if is_standard(path) {
        Box::new(io::stdin())
    } else {
        ensure!(!path.is_dir(), "it is a folder");
        Box::new(File::open(path)?)
    };
    let mut reader = BufReader::new(source);
    match reader.fill_buf()? {
        [] => bail!("it is empty"),
        [b'P', b'K', 3 | 5, ..] => bail!("it is a zip archive such as .npz; save each array with numpy.save"),
        [0x93, ..] => {}
        _ => bail!("it is not an .npy file"),
    }
    NpyFile::new(reader).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!("it is truncated within its header"),
        // The parser goes on to quote the whole header.
        _ => anyhow!("its header is invalid: {}", error.to_string().lines().next().unwrap_or_default()),
    })
}

fn elements(file: Npy) -> Result<Tensor> {
    let npyz::DType::Plain(element) = file.dtype() else { bail!("it holds records; save one field of them") };
    match (element.type_char(), element.num_bytes()) {
        (TypeChar::Bool, _) => load::<BoolByte, bool>(file),
        (TypeChar::Float, Some(2)) => load::<f16, f16>(file),
        (TypeChar::Float, Some(4)) => load::<f32, f32>(file),
        (TypeChar::Float, Some(8)) => load::<f64, f64>(file),
        (TypeChar::Int, Some(1)) => load::<i8, i32>(file),
        (TypeChar::Int, Some(2)) => load::<i16, i32>(file),
        (TypeChar::Int, Some(4)) => load::<i32, i32>(file),
        (TypeChar::Int, Some(8)) => load::<i64, i64>(file),
        (TypeChar::Uint, Some(1)) => load::<u8, u8>(file),
        (TypeChar::Uint, Some(2)) => load::<u16, i32>(file),
        (TypeChar::Uint, Some(4)) => load::<u32, i64>(file),
        (TypeChar::Uint, Some(8)) => load::<u64, u64>(file),
        (TypeChar::Complex, _) => bail!("it holds complex numbers; save their real part"),
        (TypeChar::Object, _) => bail!("it holds Python objects; save an array of numbers"),
        _ => bail!("it holds `{element}`, not bools, integers or floats of at most 64 bits"),
    }
}

fn load<Stored, Held>(file: Npy) -> Result<Tensor>
where
    Stored: Deserialize + Copy + Display,
    Held: Element + TryFrom<Stored>,
{
    let (claimed, is_fortran) = (file.shape().to_vec(), file.order() == Order::Fortran);
    let span = claimed.iter().try_fold(size_of::<Held>() as u64, |bytes, &size| bytes.checked_mul(size.max(1)));
    ensure!(span.is_some_and(|bytes| bytes <= isize::MAX as u64), "its shape {claimed:?} is too large for any array");
    let count = file.len();

    // Memory grows with the data that is really there, whatever the header claims.
    let mut elements = Vec::new();
    for stored in file.data::<Stored>()? {
        let stored = stored.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => {
                anyhow!("it is truncated: shape {claimed:?} has {count} elements, but it holds {}", elements.len())
            }
            _ => error.into(),
        })?;
        elements.try_reserve(1).map_err(|_| anyhow!("its {count} elements do not fit in memory"))?;
        elements.push(
            Held::try_from(stored).map_err(|_| anyhow!("it holds {stored}, which does not fit {}", Held::DTYPE))?,
        );
    }
    let shape: Vec<_> = claimed.iter().map(|&size| size as usize).collect();
    Ok(ArrayD::from_shape_vec(shape.set_f(is_fortran), elements)?.into())
}

/// A stored bool. Any byte but 0 is true, as for NumPy: PIL stores 255, which npyz's own reader refuses.
#[derive(Clone, Copy)]
struct BoolByte(u8);

struct BoolByteReader;

impl Deserialize for BoolByte {
    type TypeReader = BoolByteReader;

    fn reader(dtype: &npyz::DType) -> Result<BoolByteReader, DTypeError> {
        bool::reader(dtype).map(|_| BoolByteReader)
    }
}

impl TypeRead for BoolByteReader {
    type Value = BoolByte;

    fn read_one<R: Read>(&self, mut bytes: R) -> io::Result<BoolByte> {
        let mut byte = [0];
        bytes.read_exact(&mut byte).map(|()| BoolByte(byte[0]))
    }
}

impl From<BoolByte> for bool {
    fn from(BoolByte(byte): BoolByte) -> bool {
        byte != 0
    }
}

impl Display for BoolByte {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
