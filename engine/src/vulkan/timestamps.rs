use std::sync::Arc;
use std::time::Duration;

use ash::vk;

use super::Gpu;
use crate::{Error, Result};

pub(crate) struct Timestamps {
    gpu: Arc<Gpu>,
    pub(super) raw: vk::QueryPool,
    pub(super) count: usize,
}

impl Timestamps {
    pub fn new(gpu: &Arc<Gpu>, count: usize) -> Result<Self> {
        if gpu.clock.1 == 0 {
            return Err(Error::Unsupported("this device's queue has no timestamps".into()));
        }
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(count as u32);
        // SAFETY: the recorder asks for at least one.
        let raw = unsafe { gpu.raw.create_query_pool(&info, None) }
            .map_err(gpu.failed("vkCreateQueryPool"))?;
        gpu.name(raw, "timestamps");
        Ok(Self { gpu: gpu.clone(), raw, count })
    }

    /// Each timestamp on the device's clock. The submission that writes them must have finished.
    pub fn read(&self) -> Result<Vec<Duration>> {
        let mut ticks = vec![0u64; self.count];
        // SAFETY: `ticks` has room for every query, and each was reset and written.
        unsafe {
            self.gpu.raw.get_query_pool_results(
                self.raw,
                0,
                &mut ticks,
                vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT,
            )
        }
        .map_err(self.gpu.failed("vkGetQueryPoolResults"))?;
        let (period, bits) = self.gpu.clock;
        let time = |ticks: u64| Duration::from_nanos((ticks as f64 * period) as u64);
        // Differences come first: the counter may wrap, and an f64 cannot hold all its digits.
        let since_first = |tick: u64| time(tick.wrapping_sub(ticks[0]) & (u64::MAX >> (64 - bits)));
        Ok(ticks.iter().map(|&tick| time(ticks[0]) + since_first(tick)).collect())
    }
}

impl Drop for Timestamps {
    fn drop(&mut self) {
        // SAFETY: the timeline holds a program until its last submission has finished.
        unsafe { self.gpu.raw.destroy_query_pool(self.raw, None) };
    }
}
