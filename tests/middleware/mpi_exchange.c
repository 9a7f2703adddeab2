/*
 * Ranks exchange checked messages from the kinds of memory that catch out a registration cache:
 * the stack, and heap blocks whose addresses come back with new pages. Rank 0 then prints how many
 * bytes were sent in all.
 */
#include <malloc.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { middling_bytes = 100000, largest_bytes = 4 << 20, own_mapping_from = 64 << 10 };

static int rank;
static int ranks;
static long bytes_sent;

static void require(int holds, const char* what, long detail) {
    if (!holds) {
        (void)fprintf(stderr, "rank %d: %s (%ld)\n", rank, what, detail);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

static unsigned char pattern(int sender, int round, int at) {
    return (unsigned char)((sender * 31) + (round * 7) + at + (at >> 8));
}

static void fill(unsigned char* bytes, int size, int round) {
    for (int at = 0; at < size; ++at) {
        bytes[at] = pattern(rank, round, at);
    }
    bytes_sent += size;
}

static void check(const unsigned char* bytes, int size, int sender, int round) {
    for (int at = 0; at < size; ++at) {
        require(bytes[at] == pattern(sender, round, at), "a wrong byte in a message of size", size);
    }
}

static unsigned char* allocate(int size) {
    unsigned char* block = calloc(size, 1);
    require(block != NULL, "no memory", size);
    return block;
}

static void pass_on(unsigned char* out, unsigned char* in, int size) {
    static int round;
    const int distance = 1 + (++round % (ranks - 1));
    const int sender = (rank + ranks - distance) % ranks;
    fill(out, size, round);
    MPI_Sendrecv(out, size, MPI_BYTE, (rank + distance) % ranks, 0, in, size, MPI_BYTE, sender, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check(in, size, sender, round);
}

static void from_the_heap(void) {
    for (int size = 1; size <= largest_bytes; size *= 4) {
        for (int again = 0; again < 3; ++again) {
            unsigned char* out = allocate(size);
            unsigned char* in = allocate(size);
            pass_on(out, in, size);
            free(out);
            free(in);
        }
    }
}

static void across_a_fork(void) {
    unsigned char* out = allocate(middling_bytes);
    unsigned char* in = allocate(middling_bytes);
    pass_on(out, in, middling_bytes);
    const pid_t child = fork();
    if (child == 0) {
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    require(waitpid(child, &status, 0) == child && status == 0, "the child failed", status);
    pass_on(out, in, middling_bytes);
    free(out);
    free(in);
}

static void from_the_stack(void) {
    unsigned char out[middling_bytes];
    unsigned char in[middling_bytes];
    pass_on(out, in, middling_bytes);
}

static void one_sided(void) {
    unsigned char* exposed = allocate(middling_bytes);
    unsigned char* out = allocate(middling_bytes);
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(exposed, middling_bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    fill(out, middling_bytes, 0);
    MPI_Win_fence(0, window);
    MPI_Put(out, middling_bytes, MPI_BYTE, (rank + 1) % ranks, 0, middling_bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    check(exposed, middling_bytes, (rank + ranks - 1) % ranks, 0);
    MPI_Win_free(&window);
    free(out);
    free(exposed);
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    /* Otherwise glibc raises the threshold, and free() stops unmapping. */
    mallopt(M_MMAP_THRESHOLD, own_mapping_from);

    /* First, since Open MPI hides registered pages from children, as it does on a card. */
    across_a_fork();
    from_the_stack();
    from_the_heap();
    one_sided();

    long total = 0;
    MPI_Reduce(&bytes_sent, &total, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%d ranks checked %ld bytes\n", ranks, total);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
