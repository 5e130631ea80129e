/* A program that knows nothing of RDMA, and is linked with neighbour.c. */
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "check.h"

extern volatile int unmaps, frees;

static const char *file_of(void *function)
{
	Dl_info info;
	CHECK(dladdr(function, &info));
	return basename(info.dli_fname);
}

int main(void)
{
	void *hooked[] = { mmap, mmap64, munmap, mremap, madvise, mprotect, pkey_mprotect, shmat, shmdt,
			   free, realloc };
	for (size_t index = 0; index < sizeof(hooked) / sizeof(*hooked); index++)
		CHECK_STR(file_of(hooked[index]), "libverbsim.so");
	unmaps = frees = 0;
	errno = EDOM;
	free(MUST(malloc(8)));
	CHECK_EQ(munmap(mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1), 0);
	CHECK_EQ(errno, EDOM);
	CHECK_FAILS(munmap((void *)1, 1), -1, EINVAL);
	CHECK_EQ(unmaps, 2);
	CHECK_EQ(frees, 1);
	return 0;
}
