//! The only instructions whose faults are caught. Each routine gives the number of bytes that it
//! has left undone.

#[cfg(target_arch = "x86_64")]
mod chosen {
    // They keep the count in rcx and use no stack, so any of them can go on at the common end.
    std::arch::global_asm!(
        ".pushsection .text.verbsim_copy,\"ax\",@progbits",
        ".globl verbsim_copy_string, verbsim_copy_words, verbsim_copy_end, verbsim_sigreturn",
        ".hidden verbsim_copy_string, verbsim_copy_words, verbsim_copy_end, verbsim_sigreturn",
        ".p2align 4",
        "verbsim_copy_string:",
        ".cfi_startproc",
        "rep movsb",
        "jmp verbsim_copy_end",
        ".irp width, 8, 4, 2, 1",
        ".if \\width == 8",
        "verbsim_copy_words:",
        "jrcxz 3f",
        ".endif",
        "cmp rcx, \\width",
        "jb 2f",
        "test dl, \\width - 1",
        "jnz 2f",
        ".if \\width == 8",
        "mov rax, [rsi]",
        "mov [rdi], rax",
        ".elseif \\width == 4",
        "mov eax, [rsi]",
        "mov [rdi], eax",
        ".elseif \\width == 2",
        "mov ax, [rsi]",
        "mov [rdi], ax",
        ".else",
        "mov al, [rsi]",
        "mov [rdi], al",
        ".endif",
        "add rsi, \\width",
        "add rdi, \\width",
        "add dl, \\width",
        "sub rcx, \\width",
        "jnz verbsim_copy_words",
        ".if \\width == 8",
        "3:",
        ".endif",
        "jmp verbsim_copy_end",
        "2:",
        ".endr",
        "verbsim_copy_end:",
        "mov rax, rcx",
        "ret",
        ".cfi_endproc",
        // An unwinder knows a signal's frame by these very instructions, if no rule covers the
        // byte before them.
        "nop",
        "verbsim_sigreturn:",
        "mov rax, 15",
        "syscall",
        ".popsection",
    );

    unsafe extern "C" {
        /// For long runs. Its stores land in any order.
        #[link_name = "verbsim_copy_string"]
        pub fn string(to: usize, from: usize, unused: usize, len: usize) -> usize;
        /// In ascending order, and in the widest words that are aligned if counted from `aligned_as`.
        #[link_name = "verbsim_copy_words"]
        pub fn words(to: usize, from: usize, aligned_as: usize, len: usize) -> usize;
        fn verbsim_copy_end();
        fn verbsim_sigreturn();
    }

    /// What a handler returns to.
    pub fn restorer() -> Option<usize> {
        Some(verbsim_sigreturn as *const () as usize)
    }

    /// Ends the routine that a signal has interrupted, and says whether it was one of these.
    pub fn abandon(context: &mut libc::mcontext_t) -> bool {
        let (start, end) = (string as *const () as i64, verbsim_copy_end as *const () as i64);
        let next = &mut context.gregs[libc::REG_RIP as usize];
        let is_ours = (start..end).contains(next);
        if is_ours {
            *next = end;
        }
        is_ours
    }
}

/// Without a restorer the net is never raised, and the kernel does every copy.
#[cfg(not(target_arch = "x86_64"))]
mod chosen {
    pub unsafe fn string(_: usize, _: usize, _: usize, len: usize) -> usize {
        len
    }

    pub use string as words;

    pub fn restorer() -> Option<usize> {
        None
    }

    pub fn abandon(_: &mut libc::mcontext_t) -> bool {
        false
    }
}

pub use chosen::*;
