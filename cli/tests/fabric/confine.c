/* Runs a command without the calls that containers' seccomp profiles are known to refuse. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

#define REFUSE(call, error)                                    \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error)

int main(int argc, char **argv)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		REFUSE(ptrace, EPERM), REFUSE(process_vm_readv, EPERM),
		REFUSE(process_vm_writev, EPERM), REFUSE(unshare, EPERM), REFUSE(setns, EPERM),
		REFUSE(mount, EPERM), REFUSE(userfaultfd, EPERM), REFUSE(pidfd_open, EPERM),
		REFUSE(pidfd_getfd, EPERM), REFUSE(clone3, ENOSYS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { sizeof(rules) / sizeof(*rules), rules };
	CHECK(argc > 1);
	CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	CHECK_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
	execv(argv[1], argv + 1);
	FAIL("exec");
}
