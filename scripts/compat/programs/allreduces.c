/* Times a given number of one-word allreduces, and checks each sum. */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	int rank, ranks, count = argc == 2 ? atoi(argv[1]) : 0;

	if (count < 1) {
		fputs("usage: allreduces COUNT\n", stderr);
		return 2;
	}
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Barrier(MPI_COMM_WORLD);

	double start = MPI_Wtime();

	for (uint64_t round = 1; round <= (uint64_t)count; round++) {
		uint64_t mine = round * (rank + 1), sum;

		MPI_Allreduce(&mine, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
		if (sum != round * ranks * (ranks + 1) / 2) {
			fprintf(stderr, "wrong word in round %" PRIu64 ": %" PRIu64 "\n", round, sum);
			MPI_Abort(MPI_COMM_WORLD, 1);
		}
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks made %d allreduces in %f s\n", ranks, count, MPI_Wtime() - start);
	return MPI_Finalize();
}
