//! The calls that are particular to Linux. Elsewhere they do nothing.

#![allow(unsafe_code)]

/// Unmaps this program's code and constants. The kernel maps back from its cache what is used again.
pub fn unmap_program() {
    #[cfg(target_os = "linux")]
    {
        /// The first object that is listed is the program, and 1 ends the listing.
        unsafe extern "C" fn unmap(object: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> i32 {
            // SAFETY: the loader passes a valid object, which has as many headers as it says.
            let (base, segments) = unsafe {
                let object = &*object;
                (object.dlpi_addr, std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()))
            };
            // SAFETY: it has no preconditions. Unlike rustix, it asks nothing that a cage would refuse.
            let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
            for segment in segments {
                let address = (base + segment.p_vaddr) as usize;
                let (start, end) = (address.next_multiple_of(page), address + segment.p_memsz as usize);
                if segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_W == 0 && start < end {
                    // SAFETY: these whole pages are the file's and are never written, so none changes.
                    unsafe {
                        libc::madvise(start as *mut _, (end - start) / page * page, libc::MADV_DONTNEED)
                    };
                }
            }
            1
        }
        // SAFETY: the callback keeps no pointer, and does not unwind.
        unsafe { libc::dl_iterate_phdr(Some(unmap), std::ptr::null_mut()) };
    }
}

/// Gives back what is free in the C library's heap, which `sb` and SQLite use.
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
