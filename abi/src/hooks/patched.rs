//! What `dlsym` gives for the functions whose code UCX, libfabric and Open MPI overwrite.
//!
//! They must get libc's: `malloc` calls that directly, and a registration cache that misses it goes
//! stale. So for each `verbsim_dlsym_NAME`, the hook is exported under a hidden version, which serves
//! linked calls alone. The default version is an indirect function that this one resolves.

use super::*;

macro_rules! resolvers {
    ($($resolver:ident: $hook:ident, $slot:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $resolver() -> Address {
            resolve($hook as Address, &$slot)
        }
    )*};
}

resolvers! {
    verbsim_dlsym_mmap: verbsim_hook_mmap, MMAP;
    verbsim_dlsym_munmap: verbsim_hook_munmap, MUNMAP;
    verbsim_dlsym_mremap: verbsim_hook_mremap, MREMAP;
    verbsim_dlsym_madvise: verbsim_hook_madvise, MADVISE;
    verbsim_dlsym_shmat: verbsim_hook_shmat, SHMAT;
    verbsim_dlsym_shmdt: verbsim_hook_shmdt, SHMDT;
}

/// The definition behind the hook, unless one stands in front, which is looking for the hook to pass
/// its calls on. If none does, the question comes back here, and gets the hook for its answer.
fn resolve(hook: Address, next: &Next) -> Address {
    let behind = (next.first() == hook).then(|| next.find());
    behind.filter(|address| !address.is_null()).unwrap_or(hook)
}
