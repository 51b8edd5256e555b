//! Tensors that are given as a shape or as a file, as `plan` and `bench` take them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ArgMatches;
use gatherfuse::{Arg, DType, Kernel, Param};

use crate::value::Value;
use crate::{npy, options, params, streams};

pub fn option(option: clap::Arg) -> clap::Arg {
    option.value_name("SHAPE|NPY").value_parser(source)
}

#[derive(Clone)]
enum Source {
    Shape(Option<DType>, Vec<usize>),
    File(PathBuf),
}

fn source(text: &str) -> Result<Source, String> {
    let is_npy = Path::new(text).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    if is_npy || streams::is_standard(text) {
        return Ok(Source::File(text.into()));
    }
    let typed = |&dtype: &DType| Some((Some(dtype), text.strip_prefix(dtype.name())?.strip_prefix(':')?));
    let (dtype, sizes) = DType::ALL.iter().find_map(typed).unwrap_or((None, text));
    params::shape(sizes)
        .map(|shape| Source::Shape(dtype, shape))
        .map_err(|problem| format!("{problem}; give a shape such as 2,3 or u8:2,3, or an .npy file"))
}

/// One value for each parameter. The command has [`options::dtype`].
pub fn values(kernel: &Kernel, matches: &ArgMatches) -> Result<Vec<Value>> {
    let tensor = |param: &Param, source: &Source| {
        let (flag, fixed) = (params::flag(param), params::fixed_dtype(param));
        Ok(match source {
            Source::Shape(dtype, shape) => {
                Value::Plain(Arg::Shape(dtype.or(fixed).unwrap_or(options::get(matches, "dtype")), shape.clone()))
            }
            Source::File(path) => Value::Tensor(npy::read(path, fixed).with_context(|| format!("--{flag}"))?.0),
        })
    };
    params::values(kernel, matches, tensor)
}
