/* Four doubles in a register, for the loops that gcc does not vectorize well unaided. */

#include <math.h>
#include <string.h>

enum { LANES = 4 };
typedef double vector __attribute__((vector_size(LANES * sizeof(double))));
typedef long mask __attribute__((vector_size(sizeof(vector))));

#define VECTORS_FOR(count) (((count) + LANES - 1) / LANES)
#define UNROLLED _Pragma("GCC unroll 16")

static inline double sum_of(vector x) { return (x[0] + x[2]) + (x[1] + x[3]); }

static inline vector zero_unless(mask keep, vector x) { return (vector)(keep & (mask)x); }

/* An array of vectors, seen as its numbers. */
static inline double *numbers(vector *x) { return (double *)x; }

static inline vector load(const double *unaligned) {
    vector x;
    memcpy(&x, unaligned, sizeof x);
    return x;
}

#ifdef __AVX__
#include <immintrin.h>

static inline int any(mask x) { return _mm256_movemask_pd((vector)x); }
static inline vector root(vector x) { return _mm256_sqrt_pd(x); }
static inline vector rounded(vector x) { return _mm256_round_pd(x, _MM_FROUND_NEARBYINT); }

/* Keeps -ffast-math from regrouping `x` with its neighbours, which can lengthen a chain. */
static inline vector apart(vector x) {
    __asm__("" : "+x"(x));
    return x;
}
#else
static inline vector apart(vector x) { return x; }
static inline int any(mask x) { return (x[0] | x[1] | x[2] | x[3]) != 0; }
static inline vector root(vector x) {
    return (vector){sqrt(x[0]), sqrt(x[1]), sqrt(x[2]), sqrt(x[3])};
}
static inline vector rounded(vector x) {
    return (vector){rint(x[0]), rint(x[1]), rint(x[2]), rint(x[3])};
}
#endif
