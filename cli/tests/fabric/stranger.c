/* A program that has become another user finds no device. */
#include <infiniband/verbs.h>
#include <unistd.h>

#include "check.h"

int main(void)
{
	CHECK_EQ(setuid(65534), 0);
	CHECK_FAILS(ibv_get_device_list(NULL), NULL, ENODEV);
	return 0;
}
