//! Data for the tensors that were given as shapes.

use anyhow::{Context, Result, anyhow};
use gatherfuse::ndarray::ArrayD;
use gatherfuse::{Arg, DType, Element, Kernel, Tensor, bf16, f16};
use gatherfuse_runtime::interop;

use super::random::Random;
use crate::params;
use crate::value::Value;

/// Integers that index nothing as they are stay below this, as a range that they set should be short.
const SMALL: usize = 8;

/// Puts a tensor in the place of each shape that the kernel reads, and gives the options that had one.
pub fn fill(kernel: &Kernel, values: &mut [Value], random: &mut Random) -> Result<Vec<String>> {
    let mut filled = vec![];
    for (position, param) in kernel.params().iter().enumerate().filter(|(_, param)| params::is_read(param)) {
        let indexed = interop::indexed_size(&kernel.call(values.iter().map(Value::as_arg)), position)?;
        let (value, flag) = (&mut values[position], format!("--{}", params::flag(param)));
        for part in if let Value::List(parts) = value { parts } else { std::slice::from_mut(value) } {
            let Value::Plain(Arg::Shape(dtype, shape)) = part else { continue };
            let end = match *dtype {
                DType::Bool => 2.0,
                _ if dtype.is_float() => 1.0,
                // A cast to the type would put all that it cannot hold on its greatest value.
                _ => {
                    let bits = 8 * dtype.bytes() as i32 - i32::from(dtype.name().starts_with('i'));
                    (indexed.unwrap_or(SMALL) as f64).min(2f64.powi(bits))
                }
            };
            *part = Value::Tensor(tensor(*dtype, shape, || random.uniform(0.0, end)).context(flag.clone())?);
            filled.push(flag.clone());
        }
    }
    filled.dedup();
    Ok(filled)
}

/// Each element is the next number, rounded to a float or truncated to an integer. The shape is one that a call accepts.
pub fn tensor(dtype: DType, shape: &[usize], mut next: impl FnMut() -> f64) -> Result<Tensor> {
    fn of<T: Element>(shape: &[usize], next: &mut dyn FnMut() -> f64, convert: fn(f64) -> T) -> Result<Tensor> {
        let (count, mut elements) = (shape.iter().product(), vec![]);
        elements.try_reserve_exact(count).map_err(|_| anyhow!("its {count} elements do not fit in memory"))?;
        elements.resize_with(count, || convert(next()));
        Ok(ArrayD::from_shape_vec(shape, elements)?.into())
    }
    let next = &mut next;
    match dtype {
        DType::F16 => of(shape, next, f16::from_f64),
        DType::BF16 => of(shape, next, bf16::from_f64),
        DType::F32 => of(shape, next, |number| number as f32),
        DType::F64 => of(shape, next, |number| number),
        DType::U8 => of(shape, next, |number| number as u8),
        DType::U16 => of(shape, next, |number| number as u16),
        DType::U32 => of(shape, next, |number| number as u32),
        DType::U64 => of(shape, next, |number| number as u64),
        DType::I8 => of(shape, next, |number| number as i8),
        DType::I16 => of(shape, next, |number| number as i16),
        DType::I32 => of(shape, next, |number| number as i32),
        DType::I64 => of(shape, next, |number| number as i64),
        DType::Bool => of(shape, next, |number| number >= 1.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_cover_the_axis_that_they_index() {
        let source = "fn f(x: f32[V], from: i64[K], to: i64[K], steps: i64[K]) -> f32[20] {
            for k { out[to[k]] += x[from[k]] * steps[k]; }
        }";
        let shapes = [(DType::F32, 50), (DType::I64, 2000), (DType::I64, 2000), (DType::I64, 2000)];
        let mut values = shapes.map(|(dtype, size)| Value::Plain(Arg::Shape(dtype, vec![size])));
        fill(&gatherfuse::compile(source).unwrap()[0], &mut values, &mut Random::new()).unwrap();
        for (value, end) in values[1..].iter().zip([50, 20, 8]) {
            let Value::Tensor(tensor) = value else { panic!("it is still a shape") };
            let seen = std::collections::BTreeSet::from_iter(tensor.as_array::<i64>().unwrap().iter().copied());
            assert_eq!(seen, (0..end).collect());
        }
    }
}
