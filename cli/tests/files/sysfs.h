/* Reading sysfs as programs do. */
#include <limits.h>
#include <stdarg.h>

#include "check.h"

#define SIM0 "/sys/class/infiniband/sim0"

/* The text lasts for the next few calls. */
__attribute__((format(printf, 1, 2))) static inline char *text(const char *format, ...)
{
	static char rooms[16][PATH_MAX];
	static unsigned next;
	char *room = rooms[next++ % 16];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(room, PATH_MAX, format, arguments);
	va_end(arguments);
	return room;
}

/* A file's first line, which must end with a newline. */
static inline char *line_in(const char *directory, const char *name)
{
	char *path = text("%s/%s", directory, name), *line = text("%s", "");
	FILE *file = fopen(path, "r");

	if (!file || !fgets(line, PATH_MAX, file))
		FAIL("cannot read %s", path);
	fclose(file);
	*MUST(strchr(line, '\n')) = 0;
	return line;
}

static inline long long number_in(const char *directory, const char *name)
{
	return strtoll(line_in(directory, name), NULL, 0);
}

static inline char *resolved(const char *path)
{
	return MUST(realpath(path, text("%s", "")));
}
