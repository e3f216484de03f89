/* Threads that work side by side through a long loop, inside one parallel region. */

#ifdef _OPENMP
#include <omp.h>
#include <stdatomic.h>

static inline int member(void) { return omp_get_thread_num(); }
static inline int members(void) { return omp_get_num_threads(); }

/* A barrier that only spins. OpenMP's makes a system call, which takes longer than a short step. */
static inline void meet(void) {
    static _Alignas(64) atomic_long arrivals;
    long all = members(), goal = (atomic_fetch_add(&arrivals, 1) / all + 1) * all;
    while (atomic_load(&arrivals) < goal) {}
}
#else
static inline int member(void) { return 0; }
static inline int members(void) { return 1; }
static inline void meet(void) {}
#endif

static inline int share_start(int count) { return count * member() / members(); }
static inline int share_end(int count) { return count * (member() + 1) / members(); }
