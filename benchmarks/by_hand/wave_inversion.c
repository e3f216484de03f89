/* The adjoint-state method, with no tape: the scheme is reversible, so the backward pass runs the
 * wave back beside its adjoint. Scaled by the squared speed, the adjoint obeys the same scheme.
 * Each thread keeps the same rows throughout, in its own cache.
 */

#include "team.h"
#include "vector.h"

/* A border of zeros surrounds each field. Rows go in pairs, which share loads. */
enum { BLOCKS = SIDE / LANES, STRIDE = BLOCKS + 1, PAIR = 2, RECEIVERS = 2, MIDDLE = SIDE / 2 };
_Static_assert(SIDE % LANES == 0, "rows must fill whole vectors");

#define EACH_OF_PAIR UNROLLED for (int r = 0; r < PAIR; r++)

typedef vector Field[(SIDE + 2) * STRIDE];

static Field squares, waves[2], adjoints[2], images;
static double misfit[STEPS][SIDE / 2];

static inline vector *row(vector *field, int i) { return field + (i + 1) * STRIDE; }

static inline vector laplacian(vector *u) {
    return u[-STRIDE] + u[STRIDE] + load(numbers(u) - 1) + load(numbers(u) + 1) - 4 * u[0];
}

/* `other` goes in as the field on one side of `now` in time, and comes out as that on the other. */
static inline void advance(vector *restrict other, vector *restrict now, vector *restrict square) {
    for (int b = 0; b < BLOCKS; b++) EACH_OF_PAIR {
        int at = r * STRIDE + b;
        other[at] = 2 * now[at] - other[at] + square[at] * laplacian(now + at);
    }
}

/* The same for the wave and its adjoint at once. */
static inline void retreat(vector *restrict other, vector *restrict now, vector *restrict square,
                           vector *restrict d_other, vector *restrict d_now,
                           vector *restrict image) {
    for (int b = 0; b < BLOCKS; b++) EACH_OF_PAIR {
        int at = r * STRIDE + b;
        vector curvature = laplacian(now + at);
        other[at] = 2 * now[at] - other[at] + square[at] * curvature;
        d_other[at] = 2 * d_now[at] - d_other[at] + square[at] * laplacian(d_now + at);
        image[at] += d_other[at] * curvature;
    }
}

void gradient(const double speed[][SIDE], const double *wavelet, const double recorded[][SIDE / 2],
              double d_speed[][SIDE]) {
#pragma omp parallel
    {
        int first = PAIR * share_start(SIDE / PAIR), end = PAIR * share_end(SIDE / PAIR);
        int has_source = first <= MIDDLE && MIDDLE < end;
        int has_receivers = first <= RECEIVERS && RECEIVERS < end;
        vector *zeroed[] = {waves[0], waves[1], adjoints[0], adjoints[1], images};
        for (int i = first; i < end; i++) {
            for (int k = 0; k < 5; k++) memset(row(zeroed[k], i), 0, sizeof(double[SIDE]));
            for (int j = 0; j < SIDE; j++) numbers(row(squares, i))[j] = speed[i][j] * speed[i][j];
        }
        for (int t = 0; t < STEPS; t++) {
            vector *now = waves[t % 2], *after = waves[1 - t % 2];
            meet();
            if (has_source) numbers(row(after, MIDDLE))[MIDDLE] -= wavelet[t];
            for (int i = first; i < end; i += PAIR)
                advance(row(after, i), row(now, i), row(squares, i));
            if (has_receivers)
                for (int k = 0; k < SIDE / 2; k++)
                    misfit[t][k] = numbers(row(after, RECEIVERS))[2 * k] - recorded[t][k];
        }
        for (int t = STEPS - 1; t >= 0; t--) {
            vector *now = waves[t % 2], *before = waves[1 - t % 2];
            vector *d_now = adjoints[t % 2], *d_before = adjoints[1 - t % 2];
            meet();
            if (has_source) numbers(row(before, MIDDLE))[MIDDLE] -= wavelet[t];
            if (has_receivers)
                for (int j = 0; j < SIDE; j += 2)
                    numbers(row(d_before, RECEIVERS))[j] -=
                        numbers(row(squares, RECEIVERS))[j] * misfit[t][j / 2];
            for (int i = first; i < end; i += PAIR)
                retreat(row(before, i), row(now, i), row(squares, i), row(d_before, i),
                        row(d_now, i), row(images, i));
        }
        for (int i = first; i < end; i++)
            for (int j = 0; j < SIDE; j++)
                d_speed[i][j] = 2 * numbers(row(images, i))[j] / speed[i][j];
    }
}
