/* Overwrites munmap with a jump, as the registration caches of UCX, libfabric and Open MPI do. */
#include <dlfcn.h>
#include <malloc.h>
#include <sys/syscall.h>

#include "loop.h"

#define SIZE (512 << 10)

static volatile uintptr_t watched;
static volatile int unmaps;

static int noting_munmap(void *start, size_t length)
{
	unmaps += watched - (uintptr_t)start < length;
	return syscall(SYS_munmap, start, length);
}

static void overwrite(char *code, void *target)
{
#ifdef __x86_64__
	/* jmp *0(%rip) */
	const uint8_t jump[] = { 0xff, 0x25, 0, 0, 0, 0 };
#else
	/* ldr x16, .+8; br x16 */
	const uint32_t jump[] = { 0x58000050, 0xd61f0200 };
#endif
	size_t offset = (uintptr_t)code % PAGE, length = sizeof(jump) + sizeof(target);

	CHECK_EQ(mprotect(code - offset, offset + length, READ_WRITE | PROT_EXEC), 0);
	memcpy(mempcpy(code, jump, sizeof(jump)), &target, sizeof(target));
	__builtin___clear_cache(code, code + length);
}

int main(void)
{
	const char *patched[] = { "mmap", "munmap", "mremap", "madvise", "shmat", "shmdt" };
	void *libc = MUST(dlopen("libc.so.6", RTLD_LAZY));

	for (size_t index = 0; index < sizeof(patched) / sizeof(*patched); index++) {
		CHECK(dlsym(RTLD_DEFAULT, patched[index]) == dlsym(libc, patched[index]));
		CHECK(dlsym(RTLD_NEXT, patched[index]) == dlsym(libc, patched[index]));
	}
	overwrite(dlsym(RTLD_DEFAULT, "munmap"), noting_munmap);
	mallopt(M_MMAP_THRESHOLD, SIZE);
	open_loop();

	struct ibv_mr *mapped = MUST(ibv_reg_mr(pd, map_filled(NULL, SIZE, 0, 1), SIZE, FULL));
	struct ibv_mr *allocated = MUST(ibv_reg_mr(pd, memset(MUST(malloc(SIZE)), 2, SIZE), SIZE, FULL));
	watched = (uintptr_t)mapped->addr;
	CHECK_EQ(munmap(mapped->addr, SIZE), 0);
	CHECK_EQ(unmaps, 1);
	watched = (uintptr_t)allocated->addr;
	free(allocated->addr);
	CHECK_EQ(unmaps, 2);
	CHECK(device_sees(mapped, 1) && device_sees(allocated, 2));
	return 0;
}
