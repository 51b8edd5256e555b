//! `cvt`: which rounding modifier each pair of types takes, and the result.
//!
//! Every float is exact as an f64, so floats pass through one and are rounded once.

use half::f16;

use super::float::{read_f32, write_f32};
use crate::types::{Kind, Type};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Conversion {
    to: Type,
    from: Type,
    to_integral: Option<fn(f64) -> f64>,
}

impl Conversion {
    /// Gives `None` unless `rounding` is what PTX requires for these types.
    pub fn new(rounding: Option<&str>, to: Type, from: Type) -> Option<Conversion> {
        let to_integral: Option<fn(f64) -> f64> = match rounding {
            None | Some("rn") => None,
            Some("rni") => Some(f64::round_ties_even),
            Some("rzi") => Some(f64::trunc),
            Some("rmi") => Some(f64::floor),
            Some("rpi") => Some(f64::ceil),
            Some(_) => return None,
        };
        let legal = match (to.kind, from.kind) {
            (Kind::Bits | Kind::Predicate, _) | (_, Kind::Bits | Kind::Predicate) => false,
            (Kind::Float, Kind::Float) if to == from => rounding != Some("rn"),
            (Kind::Float, Kind::Float) if to.bits > from.bits => rounding.is_none(),
            (Kind::Float, _) => rounding == Some("rn"),
            (_, Kind::Float) => to_integral.is_some(),
            _ => rounding.is_none(),
        };
        legal.then_some(Conversion { to, from, to_integral })
    }

    #[inline]
    pub fn apply(&self, bits: u64) -> u64 {
        let Conversion { to, from, .. } = *self;
        if from.is_integer() {
            let value = from.extend(bits);
            // Going to f32 by way of f64 would round twice. To f16 it does not, since any integer
            // that an f64 cannot hold overflows.
            return match (to.kind, to.bits, from.kind) {
                (Kind::Float, 32, Kind::Signed) => write_f32(value as i64 as f32),
                (Kind::Float, 32, _) => write_f32(value as f32),
                (Kind::Float, _, Kind::Signed) => self.write_float(value as i64 as f64),
                (Kind::Float, _, _) => self.write_float(value as f64),
                _ => to.extend(value),
            };
        }
        let value = match from.bits {
            16 => f16::from_bits(bits as u16).to_f64(),
            32 => read_f32(bits).into(),
            _ => f64::from_bits(bits),
        };
        let value = self.to_integral.map_or(value, |round| round(value));
        if to.is_integer() { self.saturate(value) } else { self.write_float(value) }
    }

    fn write_float(&self, value: f64) -> u64 {
        match self.to.bits {
            16 => round_to_half(value).into(),
            32 => write_f32(value as f32),
            _ => value.to_bits(),
        }
    }

    /// NaN gives zero, but only the top bit if either type has 64 bits.
    fn saturate(&self, value: f64) -> u64 {
        let unused = 64 - self.to.bits;
        if value.is_nan() && (self.from.bits == 64 || self.to.bits == 64) {
            self.to.extend(1 << (self.to.bits - 1))
        } else if self.to.kind == Kind::Signed {
            (value as i64).clamp(i64::MIN >> unused, i64::MAX >> unused) as u64
        } else {
            (value as u64).min(u64::MAX >> unused)
        }
    }
}

/// `f16::from_f64` may round twice, so it is given a value that is already on the f16 grid.
fn round_to_half(value: f64) -> u16 {
    if value.is_nan() {
        return 0x7fff;
    }
    let biased_exponent = (value.to_bits() >> 52 & 0x7ff).clamp(1023 - 14, 1023 + 16);
    let spacing = f64::from_bits((biased_exponent - 10) << 52);
    f16::from_f64((value / spacing).round_ties_even() * spacing).to_bits()
}
