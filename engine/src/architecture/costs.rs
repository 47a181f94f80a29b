/// What the basic things take on a device, as [`Device::tune`](crate::Device::tune) measures them.
///
/// Plans only compare times, so the unit is the device's own: a cycle, in which one core does 128
/// multiply-adds of f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Costs {
    /// A small dispatch, and the barrier after it.
    pub dispatch: usize,
    /// A message from one running workgroup to another.
    pub trip: usize,
    /// The wait for a load from the cache that all cores share.
    pub load: usize,
    /// A workgroup's exchange of values through shared memory, with its barrier.
    pub barrier: usize,
    /// One core's reading of a KiB from the cache that all share.
    pub kibibyte: usize,
    /// One core's 65,536 multiply-adds within a large product on cooperative matrices.
    pub matrix_product: usize,
}

impl Costs {
    /// As `vkseq tune` measures them. The [`CostModel`](super::CostModel) is given for these.
    pub(crate) const H100: Self = Self {
        dispatch: 3620,
        trip: 436,
        load: 253,
        barrier: 62,
        kibibyte: 14,
        matrix_product: 79,
    };

    /// Each with the name that it has in reports and files.
    pub(crate) fn by_name(&mut self) -> [(&'static str, &mut usize); 6] {
        [
            ("dispatch", &mut self.dispatch),
            ("trip", &mut self.trip),
            ("load", &mut self.load),
            ("barrier", &mut self.barrier),
            ("kibibyte", &mut self.kibibyte),
            ("matrix_product", &mut self.matrix_product),
        ]
    }
}
