/* A library behind the hooks. It has hooks of its own, and a constructor that runs before ours. */
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

int unmaps, frees;
extern void __libc_free(void *block);

int munmap(void *start, size_t length)
{
	unmaps++;
	return syscall(SYS_munmap, start, length);
}

void free(void *block)
{
	frees++;
	__libc_free(block);
}

__attribute__((constructor)) static void early(void)
{
	/* The second lookup frees the first one's error. */
	CHECK(!dlsym(RTLD_DEFAULT, "no_such_symbol") && !dlsym(RTLD_DEFAULT, "no_such_symbol"));
	CHECK(strstr(MUST(dlerror()), "no_such_symbol"));
	free(MUST(realloc(MUST(malloc(8)), 1 << 20)));
	char *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(page != MAP_FAILED);
	CHECK_FAILS(mprotect(page + 1, 1, PROT_NONE), -1, EINVAL);
	CHECK_EQ(munmap(page, 1), 0);
}
