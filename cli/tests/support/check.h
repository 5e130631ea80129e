/* Assertions for the C test programs. A failed one says where and why, and exits with 1. */
#ifndef VERBSIM_CHECK_H
#define VERBSIM_CHECK_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAIL(...)                                                                  \
	do {                                                                       \
		int errno_ = errno;                                                \
		fprintf(stderr, "%s:%d: %s: ", __FILE__, __LINE__, __func__);      \
		fprintf(stderr, __VA_ARGS__);                                      \
		fprintf(stderr, " (errno is %d, %s)\n", errno_, strerror(errno_)); \
		exit(1);                                                           \
	} while (0)

#define CHECK(condition)                                 \
	do {                                             \
		if (!(condition))                        \
			FAIL("%s is false", #condition); \
	} while (0)

/* Compares integers. */
#define CHECK_EQ(actual, expected)                                                              \
	do {                                                                                    \
		long long actual_ = (long long)(actual), expected_ = (long long)(expected);     \
		if (actual_ != expected_)                                                       \
			FAIL("%s is %lld, not %s (%lld)", #actual, actual_, #expected, expected_); \
	} while (0)

#define CHECK_STR(actual, expected)                                                       \
	do {                                                                              \
		const char *actual_ = (actual), *expected_ = (expected);                  \
		if (!actual_ || strcmp(actual_, expected_))                               \
			FAIL("%s is \"%s\", not \"%s\"", #actual, actual_ ?: "(null)", expected_); \
	} while (0)

/* The call returns `result`, such as NULL or -1, and sets errno to `error`. */
#define CHECK_FAILS(call, result, error)                                  \
	do {                                                              \
		errno = 0;                                                \
		if ((call) != (result))                                   \
			FAIL("%s did not return %s", #call, #result);     \
		if (errno != (error))                                     \
			FAIL("%s did not set errno to %s", #call, #error); \
	} while (0)

/* Evaluates to a pointer that must not be null. */
#define MUST(pointer)                                 \
	({                                            \
		__auto_type pointer_ = (pointer);     \
		if (!pointer_)                        \
			FAIL("%s is null", #pointer); \
		pointer_;                             \
	})

/* A program's cases. `return RUN_CASE(argc, argv, CASE(a), CASE(b));` runs the one in argv[1]. */
struct test_case {
	const char *name;
	void (*run)(void);
};

#define CASE(function) { #function, function }
#define RUN_CASE(argc, argv, ...) \
	run_case(argc, argv, (const struct test_case[]){ __VA_ARGS__, { NULL, NULL } })

static inline int run_case(int argc, char **argv, const struct test_case *cases)
{
	CHECK(argc >= 2);
	for (; cases->name; cases++) {
		if (!strcmp(cases->name, argv[1])) {
			cases->run();
			return 0;
		}
	}
	FAIL("no case %s", argv[1]);
}

#endif
