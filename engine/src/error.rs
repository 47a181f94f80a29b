use std::path::PathBuf;
use std::time::Duration;

use ash::vk;

/// The result of anything in vkseq that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. Each message is one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no Vulkan loader, or it has no driver.
    #[error(
        "no Vulkan driver was found ({0}); install your GPU's driver, or for a CPU driver \
         Debian's libvulkan1 and mesa-vulkan-drivers"
    )]
    NoDriver(String),

    /// No device matches [`DeviceOptions::device`](crate::DeviceOptions::device).
    #[error(
        "there is no Vulkan device {wanted:?}; choose an index or a part of a name from: {found}"
    )]
    #[non_exhaustive]
    NoSuchDevice {
        /// The index or name asked for.
        wanted: String,
        /// The devices that there are.
        found: String,
    },

    /// The device, or the way it was set up, cannot do what was asked.
    #[error("{0}")]
    Unsupported(String),

    /// The validation layers reported something.
    #[error("the validation layers reported {} message(s), first: {}", .0.len(), .0[0].replace('\n', " "))]
    Validation(Vec<String>),

    /// An argument was refused. Nothing of the operation was recorded.
    #[error("{operation}: `{argument}` {problem}")]
    #[non_exhaustive]
    Argument {
        /// The function that refused.
        operation: &'static str,
        /// The argument's name.
        argument: String,
        /// What came and what was expected.
        problem: String,
    },

    /// A node of a [graph](crate::graph) cannot run, or has no gradient.
    #[error("{node}: {operator}: {problem}")]
    #[non_exhaustive]
    Node {
        /// The file and the line that made it, after any label. In a model, its name there.
        node: String,
        /// The method that made it, or its operator in a model.
        operator: String,
        /// What is wrong.
        problem: String,
    },

    /// Something is larger than vkseq or the device allows.
    #[error("{operation}: {what} is {asked}, over the limit of {limit}")]
    #[non_exhaustive]
    Limit {
        /// The function that refused.
        operation: &'static str,
        /// What was measured.
        what: String,
        /// Its size.
        asked: u128,
        /// The most that is allowed.
        limit: u128,
    },

    /// A kernel found a bad value in a tensor. It wrote zeros for that item and ran on.
    #[error("{operation}: `{argument}` holds {} at position {position}; expected {expected}", .float.map_or(.value.to_string(), |float| float.to_string()))]
    #[non_exhaustive]
    Fault {
        /// The operation that found it.
        operation: &'static str,
        /// The tensor's name.
        argument: &'static str,
        /// The element's index in row-major order; for lengths, the row.
        position: usize,
        /// The value there.
        value: i64,
        /// The value, if it is a float. `value` is then its whole part.
        float: Option<f32>,
        /// What is allowed.
        expected: String,
    },

    /// Memory ran out. The device still works.
    #[error("out of memory in {call}{}", .bytes.map(|n| format!(", asked for {n} bytes")).unwrap_or_default())]
    #[non_exhaustive]
    OutOfMemory {
        /// What was being made.
        call: &'static str,
        /// The size asked for, unless the driver allocated on its own account.
        bytes: Option<u64>,
    },

    /// The device is lost, and stays lost. Make a new one.
    #[error("the Vulkan device was lost; make a new one")]
    DeviceLost,

    /// The work did not finish in time. It is still running, and may be waited for again.
    #[error("the device did not finish within {0:?}")]
    Timeout(Duration),

    /// Something is still in use.
    #[error("{0}")]
    InUse(String),

    /// A Vulkan call failed in another way.
    #[error("{call} failed with {result:?}")]
    #[non_exhaustive]
    Vulkan {
        /// The call.
        call: &'static str,
        /// What it returned.
        result: vk::Result,
    },

    /// A file of weights cannot be used.
    #[error("{origin}: {problem}")]
    #[non_exhaustive]
    Weights {
        /// The file's path, or `weights` for bytes in memory.
        origin: String,
        /// What is wrong, and what to do.
        problem: String,
    },

    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
}

impl Error {
    pub(crate) fn argument(
        operation: &'static str,
        argument: &str,
        problem: impl ToString,
    ) -> Self {
        Self::Argument { operation, argument: argument.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn vulkan(call: &'static str, result: vk::Result) -> Self {
        match result {
            vk::Result::ERROR_DEVICE_LOST => Self::DeviceLost,
            vk::Result::ERROR_OUT_OF_HOST_MEMORY
            | vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
            | vk::Result::ERROR_OUT_OF_POOL_MEMORY
            | vk::Result::ERROR_FRAGMENTED_POOL
            | vk::Result::ERROR_TOO_MANY_OBJECTS => Self::OutOfMemory { call, bytes: None },
            _ => Self::Vulkan { call, result },
        }
    }
}

/// Refuses a size over its limit.
pub(crate) fn within_limit(
    operation: &'static str,
    what: impl std::fmt::Display,
    asked: impl TryInto<u128>,
    limit: impl TryInto<u128>,
) -> Result<()> {
    let (asked, limit) = (asked.try_into().unwrap_or(u128::MAX), limit.try_into().unwrap_or(0));
    if asked > limit {
        return Err(Error::Limit { operation, what: what.to_string(), asked, limit });
    }
    Ok(())
}
