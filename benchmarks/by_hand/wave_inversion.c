/* The adjoint-state method, with no tape: the scheme is reversible, so the backward pass runs the
 * wave back beside its adjoint. Scaled by the squared speed, the adjoint obeys the same scheme. Each
 * thread keeps the same rows throughout, in its own cache.
 */

#include <string.h>

/* A border of zeros surrounds each field, and rows start on whole vectors. */
enum { MARGIN = 4, STRIDE = SIDE + MARGIN, RECEIVER_ROW = 2, MIDDLE = SIDE / 2 };

typedef double Field[(SIDE + 2) * STRIDE] __attribute__((aligned(64)));

static struct {
    Field square, wave[2], adjoint[2], image;
} all;
static double misfit[STEPS][SIDE / 2];

static inline double *row(double *field, int i) { return field + (i + 1) * STRIDE; }

static inline double laplacian(const double *u) {
    return u[-STRIDE] + u[STRIDE] + u[-1] + u[1] - 4 * u[0];
}

/* `other` goes in as the field on one side of `now` in time, and comes out as that on the other. */
static inline void advance(double *restrict other, const double *now, const double *square) {
    for (int j = 0; j < SIDE; j++) other[j] = 2 * now[j] - other[j] + square[j] * laplacian(now + j);
}

static inline void retreat(double *restrict other, const double *now, const double *square,
                           const double *adjoint, double *restrict image) {
    for (int j = 0; j < SIDE; j++) {
        double curvature = laplacian(now + j);
        other[j] = 2 * now[j] - other[j] + square[j] * curvature;
        image[j] += adjoint[j] * curvature;
    }
}

void gradient(const double speed[][SIDE], const double *wavelet, const double recorded[][SIDE / 2],
              double d_speed[][SIDE]) {
#pragma omp parallel
    {
#pragma omp for schedule(static)
        for (int i = 0; i < SIDE; i++) {
            double *zeroed[] = {all.wave[0], all.wave[1], all.adjoint[0], all.adjoint[1], all.image};
            for (int k = 0; k < 5; k++) memset(row(zeroed[k], i), 0, sizeof(double[SIDE]));
            for (int j = 0; j < SIDE; j++) row(all.square, i)[j] = speed[i][j] * speed[i][j];
        }
        for (int t = 0; t < STEPS; t++) {
#pragma omp for schedule(static)
            for (int i = 0; i < SIDE; i++) {
                double *after = row(all.wave[(t + 1) % 2], i);
                advance(after, row(all.wave[t % 2], i), row(all.square, i));
                if (i == MIDDLE) after[MIDDLE] += wavelet[t];
                if (i == RECEIVER_ROW)
                    for (int k = 0; k < SIDE / 2; k++) misfit[t][k] = after[2 * k] - recorded[t][k];
            }
        }
        for (int t = STEPS - 1; t >= 0; t--) {
#pragma omp for schedule(static)
            for (int i = 0; i < SIDE; i++) {
                double *adjoint = row(all.adjoint[(t + 1) % 2], i), *square = row(all.square, i);
                double *before = row(all.wave[(t + 1) % 2], i);
                advance(adjoint, row(all.adjoint[t % 2], i), square);
                if (i == RECEIVER_ROW)
                    for (int k = 0; k < SIDE / 2; k++) adjoint[2 * k] += square[2 * k] * misfit[t][k];
                retreat(before, row(all.wave[t % 2], i), square, adjoint, row(all.image, i));
                if (i == MIDDLE) before[MIDDLE] += wavelet[t];
            }
        }
#pragma omp for schedule(static)
        for (int i = 0; i < SIDE; i++)
            for (int j = 0; j < SIDE; j++) d_speed[i][j] = 2 * row(all.image, i)[j] / speed[i][j];
    }
}
