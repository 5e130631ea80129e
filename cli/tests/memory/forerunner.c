/* A definition in front of the hooks, as a static sanitizer has. */
#include <dlfcn.h>
#include <sys/mman.h>

int munmap(void *start, size_t length)
{
	return ((typeof(munmap) *)dlsym(RTLD_NEXT, "munmap"))(start, length);
}
