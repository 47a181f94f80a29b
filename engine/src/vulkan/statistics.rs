//! What a driver tells of the pipelines that it has compiled.

use std::time::Duration;

use ash::khr::pipeline_executable_properties::Device as Functions;
use ash::vk;

/// One compiled kernel, from [`Device::pipelines`](crate::Device::pipelines).
///
/// Each driver has statistics of its own. The methods find the usual ones among them, and give `None`
/// where it does not tell.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PipelineReport {
    /// The kernel's name, as in a [`Span`](crate::Span).
    pub kernel: &'static str,
    /// Its specialisation constants.
    pub constants: Vec<u32>,
    /// A hash of the formula that is linked into it, if one is.
    pub formula: Option<u64>,
    /// How long the driver took to make it, by the wall clock.
    pub compile_time: Duration,
    /// All that the driver tells, by its own names.
    pub statistics: Vec<(String, f64)>,
}

impl PipelineReport {
    /// The registers of a thread.
    pub fn registers(&self) -> Option<usize> {
        self.any_of(&[
            "Register Count",
            "VGPRs",
            "numUsedVgprs",
            "Max live registers",
            "Number of GPRs",
        ])
    }

    /// How many values did not fit the registers, and went to memory.
    pub fn spills(&self) -> Option<usize> {
        self.any_of(&["Spilled VGPRs", "Spill Count"])
    }

    /// The memory for those values, and for arrays that could not stay in registers.
    pub fn scratch_bytes(&self) -> Option<usize> {
        self.any_of(&["Scratch size", "Scratch Memory Size", "scratchMemUsageInBytes", "SLM Size"])
    }

    /// The shared memory of a workgroup.
    pub fn shared_bytes(&self) -> Option<usize> {
        self.any_of(&[
            "Shared Memory Size",
            "LDS size",
            "ldsUsageSizeInBytes",
            "Workgroup Memory Size",
        ])
    }

    fn any_of(&self, names: &[&str]) -> Option<usize> {
        let is_wanted = |own: &str| names.iter().any(|name| name.eq_ignore_ascii_case(own));
        self.statistics.iter().find(|(name, _)| is_wanted(name)).map(|&(_, value)| value as usize)
    }
}

/// Of a compute pipeline that was made to capture them. A driver that fails here has none to tell.
pub(super) unsafe fn statistics(
    functions: &Functions,
    pipeline: vk::Pipeline,
) -> Vec<(String, f64)> {
    use vk::PipelineExecutableStatisticFormatKHR as Format;
    let whole = vk::PipelineInfoKHR::default().pipeline(pipeline);
    let first = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline);
    // SAFETY: the caller's promise. The first executable exists, and a format names its union's field.
    unsafe {
        let Ok([_, ..]) = functions.get_pipeline_executable_properties(&whole).as_deref() else {
            return Vec::new();
        };
        let all = functions.get_pipeline_executable_statistics(&first).unwrap_or_default();
        let named = all.iter().map(|statistic| {
            let value = match statistic.format {
                Format::BOOL32 => statistic.value.b32.into(),
                Format::INT64 => statistic.value.i64 as f64,
                Format::UINT64 => statistic.value.u64 as f64,
                _ => statistic.value.f64,
            };
            (statistic.name_as_c_str().unwrap_or_default().to_string_lossy().into_owned(), value)
        });
        named.collect()
    }
}
