//! Everything that can go wrong in a call.

/// Why a call did nothing. When one is returned, it has written no output, unless the GPU's driver failed midway.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument, an output or a setting does not fit the kernel's signature.
    #[error("{kernel}: `{name}` {problem}")]
    Argument {
        /// The kernel that was called.
        kernel: String,
        /// The parameter or output at fault.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A shape and strides do not describe the memory that came with them.
    #[error("invalid view: {0}")]
    View(String),
    /// The data failed one of the kernel's `require`s, or asked for more samples than the limit.
    #[error("{kernel}: {message}")]
    Data {
        /// The kernel that was called.
        kernel: String,
        /// Names the first offending row.
        message: String,
    },
    /// An unfused call would store more than its budget.
    #[error("unfused, this needs {needed} bytes, of which `{value}` takes {value_bytes}; the budget is {budget}")]
    OverBudget {
        /// The whole workspace, in bytes.
        needed: u128,
        /// The budget that was given, in bytes.
        budget: usize,
        /// The name of the largest intermediate.
        value: String,
        /// Its size.
        value_bytes: u128,
    },
    /// An unfused plan was asked for from shapes alone, but it depends on the data.
    #[error("the unfused size depends on the data: `{value}` is padded to its longest row")]
    DependsOnData {
        /// An intermediate whose size cannot be told.
        value: String,
    },
    /// An output or the workspace could not be allocated.
    #[error("cannot allocate {bytes} bytes for {purpose}")]
    Allocation {
        /// The size asked for.
        bytes: u128,
        /// What it was for.
        purpose: String,
    },
    /// There is no NVIDIA driver or no such device, or the driver failed. A failure to compile has the driver's log.
    #[error("{0}")]
    Cuda(String),
    /// The code generator or the operating system failed.
    #[error("{0}")]
    System(String),
}

impl From<gatherfuse_codegen::cpu::Error> for Error {
    fn from(error: gatherfuse_codegen::cpu::Error) -> Error {
        Error::System(error.to_string())
    }
}
