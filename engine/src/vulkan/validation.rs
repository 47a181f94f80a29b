use std::ffi::c_void;
use std::sync::Arc;

use ash::vk;
use parking_lot::Mutex;

use crate::{Error, Result};

/// The messages of the validation layers that have not been returned as an error yet.
#[derive(Clone, Default)]
pub struct ValidationLog(Arc<Mutex<Vec<String>>>);

impl ValidationLog {
    pub fn check(&self) -> Result<()> {
        let messages = std::mem::take(&mut *self.0.lock());
        if messages.is_empty() { Ok(()) } else { Err(Error::Validation(messages)) }
    }

    /// The log must outlive the messenger that is made from this.
    pub(super) fn messenger_info(&self) -> vk::DebugUtilsMessengerCreateInfoEXT<'static> {
        use vk::{
            DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as Kind,
        };
        vk::DebugUtilsMessengerCreateInfoEXT::default()
            .message_severity(Severity::WARNING | Severity::ERROR)
            .message_type(Kind::VALIDATION | Kind::PERFORMANCE)
            .pfn_user_callback(Some(collect))
            .user_data(Arc::as_ptr(&self.0).cast_mut().cast())
    }
}

unsafe extern "system" fn collect(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    log: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid data, and `log` is the pointer of `messenger_info`.
    let (message, log) =
        unsafe { ((*data).message_as_c_str(), &*log.cast::<Mutex<Vec<String>>>()) };
    log.lock().push(message.unwrap_or_default().to_string_lossy().into_owned());
    vk::FALSE
}
