/* Replaces libc's allocator, as jemalloc does. libc's `free` would abort on one of these blocks. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static char arena[256 << 20];
static size_t used;

void *aligned_alloc(size_t alignment, size_t size)
{
	size_t header = alignment + 2 * sizeof(size_t);
	size_t start = __atomic_fetch_add(&used, header + size, __ATOMIC_RELAXED);
	size_t *block = (size_t *)(((uintptr_t)arena + start + header) & -alignment);

	if (start + header + size > sizeof(arena))
		abort();
	block[-2] = size;
	return block;
}

void *malloc(size_t size)
{
	return aligned_alloc(16, size);
}

void *calloc(size_t count, size_t size)
{
	return aligned_alloc(16, count * size);
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
	*block = aligned_alloc(alignment, size);
	return 0;
}

void free(void *block)
{
	if (block && (uintptr_t)block - (uintptr_t)arena >= sizeof(arena))
		abort();
}

void *realloc(void *old, size_t size)
{
	size_t kept = old ? ((size_t *)old)[-2] : 0;
	void *block = aligned_alloc(16, size);

	if (old)
		memcpy(block, old, kept < size ? kept : size);
	return block;
}
