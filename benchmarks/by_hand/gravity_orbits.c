/* The adjoint of leapfrog steps. Each body meets the vectors of bodies from its own onwards, and
 * Newton's third law gives the rest. The tape holds the positions and the inverse distances, so the
 * backward pass neither divides nor takes roots. Two threads share the pairs, and each keeps the
 * whole state.
 */

#include "team.h"
#include "vector.h"

enum { THREADS = 2, BLOCKS = VECTORS_FOR(BODIES), MEETINGS = LANES * BLOCKS * (BLOCKS + 1) / 2 };
static const double DT = 0.005, SOFTENING = 0.01;

#define EACH_AXIS UNROLLED for (int k = 0; k < 3; k++)
#define EACH_COORDINATE EACH_AXIS for (int b = 0; b < BLOCKS; b++)

typedef vector Field[3][BLOCKS];
typedef struct {
    Field x;
    vector inverse[MEETINGS];
} Record;

/* What the pairs add to each body: to its three coordinates, and to its mass. */
typedef vector Sums[4][BLOCKS];

static Record tapes[THREADS][STEPS];

/* Add the other thread's sums. Calls take turns with two buffers, so one barrier is enough. */
static inline void pool(Sums sums, int rows, int turn) {
    static _Alignas(64) Sums buffers[2][THREADS];
    if (members() == 1) return;
    int own = member();
    memcpy(buffers[turn % 2][own], sums, rows * sizeof sums[0]);
    meet();
    for (int k = 0; k < rows; k++)
        for (int b = 0; b < BLOCKS; b++) sums[k][b] += buffers[turn % 2][1 - own][k][b];
}

static inline vector dot(const vector a[3], const vector b[3]) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

static inline void kick(Field v, vector *mass, Record *record, int turn) {
    Sums a = {0}, reaction = {0};
    vector *inverse = record->inverse;
    for (int i = member(), stride = members(); i < BODIES; i += stride) {
        vector pull[3] = {0};
        for (int b = i / LANES; b < BLOCKS; b++, inverse++) {
            vector d[3];
            EACH_AXIS d[k] = record->x[k][b] - numbers(record->x[k])[i];
            *inverse = 1 / root(dot(d, d) + SOFTENING);
            vector cube = *inverse * *inverse * *inverse;
            EACH_AXIS {
                vector force = cube * d[k];
                a[k][b] -= numbers(mass)[i] * force;
                if (b > i / LANES) pull[k] += mass[b] * force;
            }
        }
        if (i / LANES < BLOCKS - 1) EACH_AXIS numbers(reaction[k])[i] = sum_of(pull[k]);
    }
    EACH_COORDINATE a[k][b] += reaction[k][b];
    pool(a, 3, turn);
    EACH_COORDINATE v[k][b] += DT * a[k][b];
}

static inline void kick_adjoint(Field d_x, vector *d_mass, Field d_v, vector *mass,
                                Record *record, int turn) {
    Sums direct = {0}, reaction = {0};
    vector *inverse = record->inverse;
    for (int i = member(), stride = members(); i < BODIES; i += stride) {
        vector pull[3] = {0}, weight = {0}, own[3];
        double own_mass = numbers(mass)[i];
        EACH_AXIS own[k] = numbers(d_v[k])[i] + (vector){0};
        for (int b = i / LANES; b < BLOCKS; b++, inverse++) {
            vector square = *inverse * *inverse, cube = square * *inverse, d[3], other[3];
            EACH_AXIS d[k] = record->x[k][b] - numbers(record->x[k])[i], other[k] = d_v[k][b];
            vector along_own = dot(own, d), along_other = dot(other, d);
            vector radial = 3 * square * (mass[b] * along_own - own_mass * along_other);
            direct[3][b] += cube * along_own;
            if (b > i / LANES) weight -= cube * along_other;
            EACH_AXIS {
                vector tide = mass[b] * own[k] - own_mass * other[k] - radial * d[k];
                direct[k][b] += cube * tide;
                if (b > i / LANES) pull[k] -= cube * tide;
            }
        }
        if (i / LANES < BLOCKS - 1) {
            EACH_AXIS numbers(reaction[k])[i] = sum_of(pull[k]);
            numbers(reaction[3])[i] = sum_of(weight);
        }
    }
    for (int k = 0; k < 4; k++)
        for (int b = 0; b < BLOCKS; b++) direct[k][b] += reaction[k][b];
    pool(direct, 4, turn);
    EACH_COORDINATE d_x[k][b] += DT * direct[k][b];
    for (int b = 0; b < BLOCKS; b++) d_mass[b] += DT * direct[3][b];
}

static void simulate(const double *masses, const double velocity[][3], const double start[][3],
                     const double target[][3], double *d_masses, double d_velocity[][3]) {
    Record *tape = tapes[member()];
    vector mass[BLOCKS] = {0}, d_mass[BLOCKS] = {0};
    Field x = {0}, v = {0}, d_x = {0}, d_v = {0};
    memcpy(mass, masses, sizeof(double[BODIES]));
    for (int i = 0; i < BODIES; i++)
        EACH_AXIS numbers(x[k])[i] = start[i][k], numbers(v[k])[i] = velocity[i][k];

    /* The half drifts of neighbouring steps make one whole drift. */
    EACH_COORDINATE x[k][b] += DT / 2 * v[k][b];
    for (int t = 0; t < STEPS; t++) {
        EACH_COORDINATE tape[t].x[k][b] = x[k][b];
        kick(v, mass, &tape[t], t);
        EACH_COORDINATE x[k][b] += (t < STEPS - 1 ? DT : DT / 2) * v[k][b];
    }

    for (int i = 0; i < BODIES; i++)
        EACH_AXIS numbers(d_x[k])[i] = 2 * (numbers(x[k])[i] - target[i][k]) / (3 * BODIES);
    for (int t = STEPS - 1; t >= 0; t--) {
        EACH_COORDINATE d_v[k][b] += (t < STEPS - 1 ? DT : DT / 2) * d_x[k][b];
        kick_adjoint(d_x, d_mass, d_v, mass, &tape[t], t + 1);
    }
    for (int i = share_start(BODIES); i < share_end(BODIES); i++) {
        d_masses[i] = numbers(d_mass)[i];
        EACH_AXIS d_velocity[i][k] = numbers(d_v[k])[i] + DT / 2 * numbers(d_x[k])[i];
    }
}

void gradient(const double *masses, const double velocity[][3], const double start[][3],
              const double target[][3], double *d_masses, double d_velocity[][3]) {
#pragma omp parallel num_threads(THREADS) if (omp_get_max_threads() > 1)
    simulate(masses, velocity, start, target, d_masses, d_velocity);
}
