//! One device in several threads.

use vkseq::DType::F32;
use vkseq::{Tensor, ops};
use vkseq_tests::on_device;

/// Such calls hand their transfer buffers and their scratch on to one another.
#[test]
fn threads_that_write_run_and_read_get_their_own_results() {
    on_device(|rig| {
        let device = &rig.device;
        let frames = |thread: usize| {
            let width = 40 + 30 * thread;
            let [x, y] = [(); 2].map(|()| Tensor::empty(device, F32, &[width]).unwrap());
            for frame in 0..50 {
                let value = (100 * thread + frame) as f32;
                x.write(&vec![value; width])?;
                device.run(|rec| {
                    let between = rec.scratch(F32, &[width])?;
                    ops::copy(rec, &x, &between)?;
                    ops::copy(rec, &between, &y)
                })?;
                assert_eq!(y.to_vec::<f32>()?, vec![value; width]);
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..12).map(|thread| scope.spawn(move || frames(thread))));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    });
}
