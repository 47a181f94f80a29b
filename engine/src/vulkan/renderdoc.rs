//! Captures through RenderDoc's in-application API.

use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::Arc;

use ash::vk::Handle;
use libloading::Library;
use renderdoc_sys::{RENDERDOC_API_1_6_0 as Api, eRENDERDOC_API_Version_1_6_0 as API_VERSION};

use super::Gpu;
use crate::{Error, Result};

/// RenderDoc's functions, aimed at one instance.
pub(crate) struct RenderDoc {
    api: Api,
    gpu: Arc<Gpu>,
    _library: Library,
}

impl RenderDoc {
    pub fn attach(gpu: &Arc<Gpu>) -> Result<Self> {
        let absent = || {
            Error::Unsupported(
                "RenderDoc is not in this process; make the device with the `renderdoc` option, \
                 or start the program from RenderDoc"
                    .into(),
            )
        };
        let library = loaded_library().map_err(|_| absent())?;
        let mut api: *mut Api = ptr::null_mut();
        // SAFETY: this is the function's type, and on success `api` points to a table of that version.
        let api = unsafe {
            type GetApi = unsafe extern "C" fn(u32, *mut *mut Api) -> i32;
            let get_api = library.get::<GetApi>(b"RENDERDOC_GetAPI\0").map_err(|_| absent())?;
            get_api(API_VERSION, &mut api);
            api.as_ref().copied()
        };
        let api =
            api.ok_or_else(|| Error::Unsupported("captures need RenderDoc 1.24 or later".into()))?;
        Ok(Self { api, gpu: gpu.clone(), _library: library })
    }

    /// RenderDoc knows an instance by its dispatch table.
    fn target(&self) -> *mut c_void {
        // SAFETY: a live dispatchable handle points to that pointer.
        unsafe { *(self.gpu.handles.instance.handle().as_raw() as *const *mut c_void) }
    }

    pub fn is_capturing(&self) -> bool {
        // SAFETY: the call has no preconditions.
        self.api.IsFrameCapturing.is_some_and(|ask| unsafe { ask() } == 1)
    }

    pub fn start(&self, path: &Path) -> Result<()> {
        let template = (path.to_str().and_then(|text| CString::new(text).ok()))
            .ok_or_else(|| Error::argument("capture", "path", "is not valid Unicode"))?;
        // SAFETY: both members of the union are this function. RenderDoc copies the text, and a
        // null window means any.
        unsafe {
            let name = self.api.__bindgen_anon_2.SetCaptureFilePathTemplate;
            if let (Some(name), Some(start)) = (name, self.api.StartFrameCapture) {
                name(template.as_ptr());
                start(self.target(), ptr::null_mut());
            }
        }
        if self.is_capturing() {
            return Ok(());
        }
        Err(Error::Unsupported("RenderDoc's layer is not enabled on this device".into()))
    }

    /// The file that RenderDoc wrote.
    pub fn end(&self) -> Option<PathBuf> {
        let (end, count, describe) =
            (self.api.EndFrameCapture?, self.api.GetNumCaptures?, self.api.GetCapture?);
        // SAFETY: the first `describe` gives the length of the name that the second one writes.
        let name = unsafe {
            let index = count();
            end(self.target(), ptr::null_mut());
            let mut length = 0;
            describe(index, ptr::null_mut(), &mut length, ptr::null_mut());
            let mut name = vec![0u8; length as usize + 1];
            let found = describe(index, name.as_mut_ptr().cast(), &mut length, ptr::null_mut());
            (found == 1).then_some(name)?
        };
        Some(std::ffi::CStr::from_bytes_until_nul(&name).ok()?.to_str().ok()?.into())
    }

    pub fn discard(&self) {
        if let Some(discard) = self.api.DiscardFrameCapture.filter(|_| self.is_capturing()) {
            // SAFETY: a capture is running, and a null window means any.
            unsafe { discard(self.target(), ptr::null_mut()) };
        }
    }
}

/// Never loads it: RenderDoc must have been there when the instance was made.
#[cfg(windows)]
fn loaded_library() -> std::result::Result<Library, libloading::Error> {
    libloading::os::windows::Library::open_already_loaded("renderdoc.dll").map(Library::from)
}

/// Never loads it: RenderDoc must have been there when the instance was made.
#[cfg(unix)]
fn loaded_library() -> std::result::Result<Library, libloading::Error> {
    let flags = libc::RTLD_NOW | libc::RTLD_NOLOAD;
    // SAFETY: a library that is loaded already runs no initialisers.
    unsafe { libloading::os::unix::Library::open(Some("librenderdoc.so"), flags) }
        .map(Library::from)
}
