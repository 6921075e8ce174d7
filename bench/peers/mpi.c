/* The loops and the method of farside-bench, on MPI. `cargo xtask bench` builds and runs it.
 *
 *   mpirun -n 2 --bind-to none mpi CASE [--size BYTES,...] [--touch] [--samples N]
 *                                       [--batch MICROSECONDS] [--no-p99]
 *
 * CASE is tag-latency, tag-rate, tag-bandwidth or allreduce. Each part below names the Rust file that
 * it mirrors; change them together. All ranks are on one host, and an MPI error aborts the job.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <getopt.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define OUT_OF_LINE __attribute__((noinline))

typedef void workload(uint64_t rounds);

static int rank, ranks, size;
static bool leads, whole;

static void require(bool holds, const char *complaint) {
    if (__builtin_expect(!holds, 0)) {
        fprintf(stderr, "mpi: rank %d: %s\n", rank, complaint);
        MPI_Abort(WORLD, 1);
    }
}

/* payload.rs */

static const uint64_t STEP = 0x9e3779b97f4a7c15;

OUT_OF_LINE static void write_whole(void *payload, size_t bytes, uint64_t next) {
    uint64_t *words = payload;
    for (size_t i = 0; i < bytes / 8; i++, next += STEP) words[i] = next;
    memset(words + bytes / 8, (uint8_t)next, bytes % 8);
}

OUT_OF_LINE static bool is_whole(const void *payload, size_t bytes, uint64_t next) {
    const uint64_t *words = payload;
    uint64_t wrong = 0;
    for (size_t i = 0; i < bytes / 8; i++, next += STEP) wrong |= words[i] ^ next;
    for (size_t i = bytes / 8 * 8; i < bytes; i++) wrong |= ((const uint8_t *)payload)[i] ^ (uint8_t)next;
    return wrong == 0;
}

static inline void write_payload(uint64_t *payload, uint64_t number) {
    if (whole || size < 8) write_whole(payload, size, number);
    else *payload = number;
}

static inline void check_payload(const uint64_t *payload, uint64_t number) {
    require(whole || size < 8 ? is_whole(payload, size, number) : *payload == number, "a message is damaged");
}

/* cases/tagged.rs, cases/stream.rs and cases/collectives.rs */

enum { TIMED, ACKNOWLEDGEMENT };
enum { WINDOW = 64, WINDOW_BYTES = 16 << 20 };

static void *buffers[WINDOW];
static int window;
static uint64_t messages;

static void ping_pong(uint64_t rounds) {
    void *outgoing = buffers[0], *incoming = buffers[1];
    while (rounds--) {
        uint64_t number = ++messages;
        if (leads) {
            write_payload(outgoing, number);
            MPI_Send(outgoing, size, MPI_BYTE, 1, TIMED, WORLD);
        }
        MPI_Recv(incoming, size, MPI_BYTE, leads, TIMED, WORLD, MPI_STATUS_IGNORE);
        check_payload(incoming, number);
        if (!leads) {
            write_payload(outgoing, number);
            MPI_Send(outgoing, size, MPI_BYTE, 0, TIMED, WORLD);
        }
    }
}

static void stream(uint64_t rounds) {
    MPI_Request requests[WINDOW];
    for (; rounds--; messages += window) {
        for (int i = 0; i < window; i++) {
            if (leads) {
                write_payload(buffers[i], messages + 1 + i);
                MPI_Isend(buffers[i], size, MPI_BYTE, 1, TIMED, WORLD, &requests[i]);
            } else {
                MPI_Irecv(buffers[i], size, MPI_BYTE, 0, TIMED, WORLD, &requests[i]);
            }
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        if (leads) {
            MPI_Recv(NULL, 0, MPI_BYTE, 1, ACKNOWLEDGEMENT, WORLD, MPI_STATUS_IGNORE);
        } else {
            for (int i = 0; i < window; i++) check_payload(buffers[i], messages + 1 + i);
            MPI_Send(NULL, 0, MPI_BYTE, 0, ACKNOWLEDGEMENT, WORLD);
        }
    }
}

OUT_OF_LINE static void write_ramp(double *data, int count, double start) {
    for (int i = 0; i < count; i++) data[i] = start + i;
}

OUT_OF_LINE static bool is_ramp(const double *data, int count, double start, double slope) {
    uint64_t wrong = 0;
    for (int i = 0; i < count; i++) {
        union { double real; uint64_t bits; } found = {data[i]}, expected = {start + slope * i};
        wrong |= found.bits ^ expected.bits;
    }
    return wrong == 0;
}

static void allreduce(uint64_t rounds) {
    double *data = buffers[0], sum_of_ranks = ranks * (ranks - 1) / 2;
    int count = size / sizeof *data;
    while (rounds--) {
        double round = ++messages, sum = round * ranks + sum_of_ranks;
        if (whole) write_ramp(data, count, round + rank);
        else data[0] = round + rank;
        MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_DOUBLE, MPI_SUM, WORLD);
        require(data[0] == sum && (!whole || is_ramp(data, count, sum, ranks)), "a sum is damaged");
    }
}

/* floor.rs */

enum { BLOCK_WORDS = 16, BLOCKS = 126 };

static _Atomic uint64_t *lines;

static void map_lines(void) {
    size_t bytes = BLOCKS * BLOCK_WORDS * sizeof *lines;
    int leaders[2] = {getpid(), memfd_create("floor", MFD_CLOEXEC)};
    require(ftruncate(leaders[1], bytes) == 0, "cannot make the floor's memory");
    MPI_Bcast(leaders, 2, MPI_INT, 0, WORLD);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", leaders[0], leaders[1]);
    lines = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    require(lines != MAP_FAILED, "cannot map the floor's memory");
}

static void bare_lines(uint64_t rounds) {
    static uint64_t runs, count;
    _Atomic uint64_t *ping = lines + 2 * runs++ % BLOCKS * BLOCK_WORDS, *pong = ping + BLOCK_WORDS;
    for (uint64_t next = count + 1, last = count += rounds; next <= last; next++) {
        if (leads) atomic_store_explicit(ping, next, memory_order_release);
        while (atomic_load_explicit(leads ? pong : ping, memory_order_acquire) != next) {}
        if (!leads) atomic_store_explicit(pong, next, memory_order_release);
    }
}

/* pair.rs: the ranks take the cores that they may use by turns. True if two ranks have one each. */
static bool pin(void) {
    cpu_set_t allowed, only;
    require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "cannot list the cores");
    int core = -1;
    for (int turn = rank % CPU_COUNT(&allowed); turn >= 0;) {
        core++;
        turn -= CPU_ISSET(core, &allowed) != 0;
    }
    CPU_ZERO(&only);
    CPU_SET(core, &only);
    require(sched_setaffinity(0, sizeof only, &only) == 0, "cannot pin");
    int cores[ranks];
    MPI_Allgather(&core, 1, MPI_INT, cores, 1, MPI_INT, WORLD);
    return ranks == 2 && cores[0] != cores[1];
}

/* sampling.rs */

enum { FLOOR_SHARE = 5, FEWEST_SINGLES = 100, MOST_SINGLES = 10000 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int64_t clamp(int64_t value, int64_t least, int64_t most) {
    return value < least ? least : value > most ? most : value;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double quantile(double *values, size_t count, double q) {
    qsort(values, count, sizeof *values, ascending);
    return values[(size_t)(count * q)];
}

static double start(workload *run) {
    MPI_Barrier(WORLD);
    run(1);
    return now();
}

static double time_batch(workload *run, uint64_t rounds) {
    double started = start(run);
    run(rounds);
    return (now() - started) / rounds;
}

static double time_singles(workload *run, int rounds) {
    static double times[MOST_SINGLES + 1];
    memset(times, 0, sizeof times);
    times[0] = start(run);
    for (int i = 1; i <= rounds; i++) {
        run(1);
        times[i] = now();
    }
    for (int i = 0; i < rounds; i++) times[i] = times[i + 1] - times[i];
    return quantile(times, rounds, 0.99);
}

static uint64_t calibrate(workload *run, double goal) {
    uint64_t rounds = 1;
    for (int long_enough = 0; long_enough < 2;) {
        int is_long = time_batch(run, rounds) * rounds > 0.7 * goal;
        MPI_Bcast(&is_long, 1, MPI_INT, 0, WORLD);
        long_enough = is_long ? long_enough + 1 : 0;
        rounds *= is_long ? 1 : 2;
    }
    return rounds;
}

static int samples = 100;
static double batch = 10e6;
static bool touches, times_singles = true;

static void print_taken(double figure, const double floors[2]) {
    if (lines) printf("[%.3f,[%.3f,%.3f]]", figure, floors[0], floors[1]);
    else printf("[%.3f,null]", figure);
}

/* Prints the part of farside-bench's JSON that does not depend on dropping samples. */
static void measure(const char *name, workload *run) {
    window = run == stream ? clamp(WINDOW_BYTES / (size ? size : 1), 2, WINDOW) : 2;
    for (int i = 0; i < window; i++) {
        require((buffers[i] = malloc(size + !size)), "out of memory");
        memset(buffers[i], run == allreduce ? 0 : 0xa5, size);
    }
    whole = touches;
    uint64_t rounds = calibrate(run, batch);
    uint64_t floor_rounds = lines ? calibrate(bare_lines, batch / FLOOR_SHARE) : 0;

    bool has_p99 = times_singles && run != stream, counts_bytes = !strcmp(name, "tag-bandwidth");
    double figures[samples + 1], floors[samples + 2];
    for (int i = 0;; i++) {
        if (lines) floors[i] = time_batch(bare_lines, floor_rounds) / 2;
        if (i == samples + has_p99) break;
        double round = i < samples ? time_batch(run, rounds)
                                   : time_singles(run, clamp(2 * rounds, FEWEST_SINGLES, MOST_SINGLES));
        figures[i] = run == ping_pong   ? round / 2
                     : run == allreduce ? round
                                        : 1e9 * window * (counts_bytes ? size : 1) / round;
    }
    whole = true;
    time_batch(run, 2);
    for (int i = 0; i < window; i++) free(buffers[i]);
    if (!leads) return;

    const char *unit = run != stream ? "ns" : counts_bytes ? "B/s" : "msg/s";
    printf("{\"case\":\"%s\",\"size\":%d,\"unit\":\"%s\",\"taken\":[", name, size, unit);
    for (int i = 0; i < samples; i++) {
        if (i) putchar(',');
        print_taken(figures[i], &floors[i]);
    }
    putchar(']');
    if (has_p99) {
        printf(",\"p99\":%.3f,\"taken_p99\":", figures[samples]);
        print_taken(figures[samples], &floors[samples]);
    }
    printf(",\"median\":%.3f}\n", quantile(figures, samples, 0.5));
}

/* UCX takes a page fault for each receive buffer of its pool, on first use. A short batch would time those. */
static void use_every_buffer(void) {
    static char bytes[4096];
    for (int i = 0; i < 1024; i++)
        MPI_Sendrecv_replace(bytes, sizeof bytes, MPI_BYTE, leads, TIMED, leads, TIMED, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    leads = rank == 0;

    static const struct option options[] = {
        {"size", required_argument, 0, 's'},  {"samples", required_argument, 0, 'n'},
        {"batch", required_argument, 0, 'b'}, {"touch", no_argument, 0, 't'},
        {"no-p99", no_argument, 0, 'p'},      {0},
    };
    char eight[] = "8", *sizes = eight;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 's': sizes = optarg; break;
        case 'n': samples = clamp(atoi(optarg), 1, 100000); break;
        case 'b': batch = 1e3 * atof(optarg); break;
        case 't': touches = true; break;
        case 'p': times_singles = false; break;
        default: require(false, "the options are --size, --samples, --batch, --touch and --no-p99");
        }
    }
    const char *name = optind < argc ? argv[optind] : "";
    workload *run = !strcmp(name, "tag-latency")                                  ? ping_pong
                    : !strcmp(name, "tag-rate") || !strcmp(name, "tag-bandwidth") ? stream
                    : !strcmp(name, "allreduce")                                  ? allreduce
                                                                                  : NULL;
    require(run, "the cases are tag-latency, tag-rate, tag-bandwidth and allreduce");
    require(ranks == 2 || run == allreduce, "this case takes 2 ranks");

    if (pin()) map_lines();
    if (ranks == 2) use_every_buffer();
    for (char *word = strtok(sizes, ","); word; word = strtok(NULL, ",")) {
        size = atoi(word);
        require(size >= 0 && (run != allreduce || (size && size % 8 == 0)), "this case cannot take that size");
        measure(name, run);
    }
    return MPI_Finalize();
}
