/* The gradient is an expectation under the posterior, which the forward-backward algorithm gives.
 * Probabilities are rescaled at each step in place of being kept as logarithms, so a step is a
 * product of a matrix and a vector. The two recursions are independent, and take a thread each.
 */

#include "vector.h"

enum { BLOCKS = VECTORS_FOR(STATES), WIDTH = LANES * BLOCKS, CHUNK = 50 };
_Static_assert(STEPS % CHUNK == 0, "the steps must fill whole chunks");

#define EACH_BLOCK UNROLLED for (int b = 0; b < BLOCKS; b++)

typedef vector Row[BLOCKS];

static Row moves[WIDTH], moves_back[WIDTH], centre, precision, offset;
static Row emitted[STEPS], forward[STEPS], backward[STEPS];

static inline double total(const Row x) {
    vector sum = {0};
    EACH_BLOCK sum += x[b];
    return sum_of(sum);
}

/* out = x @ matrix / sum(x). Two sums halve the chain of dependent additions. */
static inline void propagate(Row out, Row x, Row *matrix) {
    Row sums[2] = {0};
    UNROLLED for (int i = 0; i < STATES; i++)
        EACH_BLOCK sums[i % 2][b] += numbers(x)[i] * matrix[i][b];
    double scale = 1 / total(x);
    EACH_BLOCK out[b] = (sums[0][b] + sums[1][b]) * scale;
}

static void emit(const double *y, int first) {
    for (int t = first; t < first + CHUNK; t++) {
        double *row = numbers(emitted[t]), most = -1e300;
        EACH_BLOCK {
            vector z = (y[t] - centre[b]) * precision[b];
            emitted[t][b] = offset[b] - 0.5 * z * z;
        }
        for (int i = 0; i < WIDTH; i++) most = fmax(most, row[i]);
        EACH_BLOCK emitted[t][b] -= most;
    }
    double *chunk = numbers(emitted[first]);
    for (int i = 0; i < CHUNK * WIDTH; i++) chunk[i] = exp(chunk[i]);
}

static void run_forward(void) {
    EACH_BLOCK forward[0][b] = emitted[0][b];
    for (int t = 1; t < STEPS; t++) {
        Row predicted;
        propagate(predicted, forward[t - 1], moves);
        EACH_BLOCK forward[t][b] = predicted[b] * emitted[t][b];
    }
}

static void run_backward(void) {
    EACH_BLOCK backward[STEPS - 1][b] = 1 + (vector){0};
    for (int t = STEPS - 1; t > 0; t--) {
        Row weighted;
        EACH_BLOCK weighted[b] = backward[t][b] * emitted[t][b];
        propagate(backward[t - 1], weighted, moves_back);
    }
}

/* Expected values: of each move over its probability, and of z and z * z - 1 in each state. */
typedef struct {
    Row moves[WIDTH], first, second;
} Counts;

static void count(Counts *counts, const double *y, int first) {
    Row arrivals[CHUNK];
    for (int t = first; t < first + CHUNK; t++) {
        Row posterior;
        EACH_BLOCK posterior[b] = forward[t][b] * backward[t][b];
        double scale = 1 / total(posterior);
        EACH_BLOCK {
            vector z = (y[t] - centre[b]) * precision[b], weight = posterior[b] * scale;
            counts->first[b] += weight * z;
            counts->second[b] += weight * (z * z - 1);
        }
        if (t > 0) scale /= total(forward[t - 1]);
        EACH_BLOCK arrivals[t - first][b] = emitted[t][b] * backward[t][b] * scale;
    }
    /* A matrix product over the chunk, two rows at a time in registers. */
    for (int i = 0; i < STATES; i += 2) {
        Row upper = {0}, lower = {0};
        for (int t = first ? first : 1; t < first + CHUNK; t++)
            EACH_BLOCK {
                upper[b] += numbers(forward[t - 1])[i] * arrivals[t - first][b];
                lower[b] += numbers(forward[t - 1])[i + 1] * arrivals[t - first][b];
            }
        EACH_BLOCK counts->moves[i][b] += upper[b], counts->moves[i + 1][b] += lower[b];
    }
}

static void set_up(const double *log_scale, const double logits[][STATES], const double *mean) {
    for (int i = 0; i < STATES; i++) {
        double *row = numbers(moves[i]), most = logits[i][0], sum = 0;
        for (int j = 0; j < STATES; j++) most = fmax(most, logits[i][j]);
        for (int j = 0; j < STATES; j++) sum += row[j] = exp(logits[i][j] - most);
        for (int j = 0; j < STATES; j++) numbers(moves_back[j])[i] = row[j] /= sum;
        numbers(centre)[i] = mean[i];
        numbers(precision)[i] = exp(-log_scale[i]);
        numbers(offset)[i] = -log_scale[i];
    }
    /* The lanes past the last state emit next to nothing, and no move leads to them. */
    for (int i = STATES; i < WIDTH; i++) numbers(offset)[i] = -600;
}

void gradient(const double *log_scale, const double logits[][STATES], const double *mean,
              const double *y, double *d_log_scale, double d_logits[][STATES], double *d_mean) {
    Counts all = {0};
    set_up(log_scale, logits, mean);
#pragma omp parallel
    {
#pragma omp for
        for (int t = 0; t < STEPS; t += CHUNK) emit(y, t);
#pragma omp sections
        {
            run_forward();
#pragma omp section
            run_backward();
        }
        Counts own = {0};
#pragma omp for nowait
        for (int t = 0; t < STEPS; t += CHUNK) count(&own, y, t);
#pragma omp critical
        EACH_BLOCK {
            for (int i = 0; i < STATES; i++) all.moves[i][b] += own.moves[i][b] * moves[i][b];
            all.first[b] += own.first[b];
            all.second[b] += own.second[b];
        }
    }
    for (int i = 0; i < STATES; i++) {
        double departures = total(all.moves[i]);
        for (int j = 0; j < STATES; j++)
            d_logits[i][j] = (numbers(moves[i])[j] * departures - numbers(all.moves[i])[j]) / STEPS;
        d_mean[i] = -numbers(all.first)[i] * numbers(precision)[i] / STEPS;
        d_log_scale[i] = -numbers(all.second)[i] / STEPS;
    }
}
