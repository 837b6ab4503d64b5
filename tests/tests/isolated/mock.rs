//! The test's side of the mock driver in `tests/libraries/mock-driver`.

use std::ffi::{CStr, CString, c_char};
use std::os::unix::fs::symlink;
use std::path::Path;

use libloading::Library;
use warpmail_tests::{Rerun, eventually, in_child};

use crate::library;

const DRIVER: &str = "libcuda.so.1";

pub struct Mock(Library);

/// Runs `test` in a child process whose `libcuda.so.1` is the mock, and checks that the mock was
/// never misused.
pub fn with_mock(variables: &[(&str, &str)], test: impl FnOnce(&Mock)) {
    with_mock_beside(&[], variables, test);
}

/// The same, with other `libraries` too: each a name, and the file to be found under it.
pub fn with_mock_beside(
    libraries: &[(&str, &Path)],
    variables: &[(&str, &str)],
    test: impl FnOnce(&Mock),
) {
    let mock = library("mock_driver");
    with_libraries(&[libraries, &[(DRIVER, &mock)]].concat(), variables, || {
        // SAFETY: the mock has no initialisers.
        let mock = Mock(unsafe { Library::new(DRIVER) }.unwrap());
        test(&mock);
        assert_eq!(mock.get("misuses"), 0);
        std::mem::forget(mock);
    });
}

/// Runs `test` in a child process that finds `file` when it looks for the driver.
pub fn with_driver_file(file: &Path, variables: &[(&str, &str)], test: impl FnOnce()) {
    with_libraries(&[(DRIVER, file)], variables, test);
}

fn with_libraries(libraries: &[(&str, &Path)], variables: &[(&str, &str)], test: impl FnOnce()) {
    if in_child() {
        return test();
    }
    let folder = tempfile::tempdir().unwrap();
    for (name, file) in libraries {
        symlink(file, folder.path().join(name)).unwrap();
    }
    let child = Rerun::this_test().env("LD_LIBRARY_PATH", folder.path());
    (variables.iter())
        .fold(child, |child, (name, value)| child.env(name, value))
        .passes();
}

impl Mock {
    pub fn set(&self, name: &str, value: i64) {
        let name = CString::new(name).unwrap();
        // SAFETY: that is its signature.
        unsafe {
            self.0
                .get::<unsafe extern "C" fn(*const c_char, i64)>(b"mock_set")
                .unwrap()(name.as_ptr(), value)
        };
    }

    pub fn get(&self, name: &str) -> i64 {
        let name = CString::new(name).unwrap();
        // SAFETY: that is its signature.
        unsafe {
            self.0
                .get::<unsafe extern "C" fn(*const c_char) -> i64>(b"mock_get")
                .unwrap()(name.as_ptr())
        }
    }

    /// Lets `skip` calls pass, fails the next `count` with `code`, and returns the first's number.
    pub fn fail(&self, skip: i64, count: i64, code: u32) -> i64 {
        self.set("held", 1);
        let first = self.get("calls") + skip;
        self.set("fail_from", first);
        self.set("fail_until", first.saturating_add(count));
        self.set("fail_with", code.into());
        self.set("held", 0);
        first
    }

    /// The function that failed first.
    pub fn failed_function(&self) -> &str {
        // SAFETY: that is its signature, and the text is static.
        unsafe {
            let function = self
                .0
                .get::<extern "C" fn() -> *const c_char>(b"mock_failed_function");
            CStr::from_ptr(function.unwrap()()).to_str().unwrap()
        }
    }

    #[track_caller]
    pub fn holds_nothing(&self) {
        eventually("every driver object is released", || self.get("live") == 0);
    }
}
