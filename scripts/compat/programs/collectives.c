/* An allreduce and an all-to-all, with each given number of 64-bit words, and every word checked. */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Each round maps its buffers afresh, mostly at the last one's addresses. So a registration cache
 * that misses an unmap sends old pages, and the check fails. */
#define ROUNDS 3

static int rank, ranks;

static void fail(const char *why)
{
	fprintf(stderr, "rank %d: %s\n", rank, why);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static uint64_t *map_words(size_t count)
{
	void *words = mmap(NULL, count * sizeof(uint64_t), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (words == MAP_FAILED)
		fail("no memory");
	return words;
}

static void unmap_words(uint64_t *words, size_t count)
{
	if (munmap(words, count * sizeof(uint64_t)))
		fail("munmap failed");
}

/* Multiplying by an odd number keeps different words different, and fills all of their bytes. */
static uint64_t word(uint64_t round, uint64_t from, uint64_t to, uint64_t index)
{
	return (round << 56 | from << 44 | to << 32 | index) * 0x9e3779b97f4a7c15;
}

static void expect(const char *operation, size_t index, uint64_t found, uint64_t wanted)
{
	char why[128];

	if (found == wanted)
		return;
	snprintf(why, sizeof(why), "wrong word %zu of the %s: %#" PRIx64 ", not %#" PRIx64, index,
		 operation, found, wanted);
	fail(why);
}

static void allreduce(int round, int count)
{
	uint64_t *mine = map_words(count), *sums = map_words(count);

	for (int i = 0; i < count; i++)
		mine[i] = word(round, rank, 0, i);
	MPI_Allreduce(mine, sums, count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		uint64_t sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += word(round, from, 0, i);
		expect("allreduce", i, sums[i], sum);
	}
	unmap_words(mine, count);
	unmap_words(sums, count);
}

static void all_to_all(int round, int count)
{
	size_t total = (size_t)count * ranks;
	uint64_t *sent = map_words(total), *received = map_words(total);

	for (size_t i = 0; i < total; i++)
		sent[i] = word(round, rank, i / count, i % count);
	MPI_Alltoall(sent, count, MPI_UINT64_T, received, count, MPI_UINT64_T, MPI_COMM_WORLD);
	for (size_t i = 0; i < total; i++)
		expect("all-to-all", i, received[i], word(round, i / count, rank, i % count));
	unmap_words(sent, total);
	unmap_words(received, total);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int i = 1; i < argc; i++) {
		int count = atoi(argv[i]);

		if (count < 1)
			fail("each argument must be a number of words");
		for (int round = 1; round <= ROUNDS; round++) {
			allreduce(round, count);
			all_to_all(round, count);
		}
	}
	printf("rank %d of %d checked %d rounds of %d sizes\n", rank, ranks, ROUNDS, argc - 1);
	return MPI_Finalize();
}
