//! A fault comes once, and to whom it belongs, whatever becomes of the tickets.

use vkseq::DType::{F32, U32};
use vkseq::ops::{self, Cell, CellWeights, Recurrent, RecurrentPath};
use vkseq::{Device, FastPath, Program, Result, Tensor, Ticket};
use vkseq_tests::{assert_refused, device_options, large_gpu, on_device, on_device_with};

/// Looks one id up in a table of the numbers 0 to 4.
struct Lookup {
    id: Tensor,
    y: Tensor,
    program: Program,
}

impl Lookup {
    fn new(device: &Device) -> Result<Self> {
        let table = Tensor::from_slice(device, &[0f32, 1.0, 2.0, 3.0, 4.0], &[5, 1])?;
        let (id, y) = (Tensor::zeros(device, U32, &[])?, Tensor::mapped(device, F32, &[1])?);
        let mut rec = device.record();
        ops::embedding(&mut rec, &id, &table, &y, &Default::default())?;
        Ok(Self { id, y, program: rec.finish()? })
    }

    fn submit(&self, id: u32) -> Result<Ticket> {
        self.id.write(&[id])?;
        self.program.submit()
    }
}

#[test]
fn with_its_ticket_dropped_a_fault_comes_once_from_a_read_or_a_wait() {
    on_device(|rig| {
        let lookup = Lookup::new(&rig.device)?;
        let ways: [&dyn Fn() -> Result<()>; 4] = [
            &|| lookup.y.to_vec::<f32>().map(drop),
            &|| lookup.id.to_vec::<u32>().map(drop),
            &|| rig.device.wait_idle(),
            &|| lookup.submit(1)?.wait(),
        ];
        for way in ways {
            // More than the device's log holds.
            (0..300)
                .try_for_each(|step| lookup.submit(if step < 290 { 7 } else { 2 }).map(drop))?;
            assert_refused(way(), &["`ids` holds 7"]);
            ways.iter().try_for_each(|way| way())?;
        }
        Ok(())
    });
}

#[test]
fn closing_returns_a_fault_of_a_program_that_is_gone() -> Result<()> {
    let device = Device::new(&device_options())?;
    Lookup::new(&device)?.submit(9)?;
    assert_refused(device.close(), &["holds 9"]);
    Ok(())
}

#[test]
fn each_ticket_gets_its_own_fault_in_any_order() {
    on_device(|rig| {
        let lookup = Lookup::new(&rig.device)?;
        let [good, first, second] = [3, 7, 8].map(|id| lookup.submit(id).unwrap());
        // All three have now run.
        rig.device.run(|rec| ops::fill(rec, &lookup.id, 0u32))?;
        good.wait()?;
        assert_refused(second.clone().wait(), &["holds 8"]);
        good.wait()?;
        assert_refused(first.wait(), &["holds 7"]);
        [good, first, second].iter().try_for_each(Ticket::wait)?;
        assert_eq!(lookup.y.to_vec::<f32>()?, [0.0]);
        Ok(())
    });
}

#[test]
fn a_fault_that_one_ticket_returned_hides_neither_a_later_one_nor_another_programs() {
    on_device(|rig| {
        let [one, other] = [(); 2].map(|()| Lookup::new(&rig.device).unwrap());
        let held = one.submit(7)?;
        one.submit(8)?;
        let unwaited = other.submit(9)?;
        rig.device.run(|rec| ops::fill(rec, &one.id, 0u32))?;
        assert_refused(held.wait(), &["holds 7"]);
        assert_refused(rig.device.wait_idle(), &["holds 8"]);
        assert_refused(rig.device.wait_idle(), &["holds 9"]);
        unwaited.wait()
    });
}

#[test]
fn a_read_leaves_another_threads_fault_to_its_ticket_while_that_is_held() {
    on_device(|rig| {
        let lookup = Lookup::new(&rig.device)?;
        let read =
            || std::thread::scope(|all| all.spawn(|| lookup.y.to_vec::<f32>()).join().unwrap());
        let ticket = lookup.submit(7)?;
        read()?;
        assert_refused(ticket.wait(), &["holds 7"]);
        lookup.submit(8)?;
        assert_refused(read(), &["holds 8"]);
        Ok(())
    });
}

#[test]
fn a_rescue_is_noticed_with_no_ticket() {
    on_device_with(&device_options().plan_like(large_gpu()), |rig| {
        let zeros = |shape: &[usize]| Tensor::zeros(&rig.device, F32, shape);
        let weights = [CellWeights::new(zeros(&[640, 8])?, zeros(&[640, 160])?)];
        let (x, y, mut rec) = (zeros(&[4, 2, 8])?, zeros(&[4, 2, 160])?, rig.device.record());
        let options = Recurrent::new(Cell::Lstm).path(RecurrentPath::Resident);
        ops::Recurrence::new(&weights, options).input(&x).output(&y).record(&mut rec)?;
        rec.finish()?.submit()?;
        y.to_vec::<f32>()?;
        // A CPU driver runs groups in turn, so it always needs the rescue, and a GPU of its own never.
        assert_eq!(rig.device.capabilities().has(FastPath::Resident), !rig.is_on_cpu());
        Ok(())
    });
}
