/* The forces of all pairs, each pair once. Positions are in units of the box, so the nearest image
 * takes one rounding. A vector of pairs that are all past the cutoff stops at its distances.
 */

#include "vector.h"

enum { BLOCKS = VECTORS_FOR(ATOMS) };
static const double SPACING = 1.1, CUTOFF = 2.5;

#define EACH_AXIS UNROLLED for (int k = 0; k < 3; k++)

void gradient(const double positions[][3], double d_positions[][3]) {
    const double box = SPACING * ceil(cbrt(ATOMS) - 1e-9), reach = CUTOFF * CUTOFF / (box * box);
    static vector x[3][BLOCKS];
    for (int i = 0; i < ATOMS; i++)
        EACH_AXIS numbers(x[k])[i] = positions[i][k] / box, d_positions[i][k] = 0;

#pragma omp parallel
    {
        vector slope[3][BLOCKS] = {0};
        double reaction[ATOMS][3] = {0};
#pragma omp for schedule(static, 1) nowait
        for (int i = 0; i < ATOMS; i++) {
            vector pull[3] = {0};
            const double own[3] = {numbers(x[0])[i], numbers(x[1])[i], numbers(x[2])[i]};
            for (int b = (i + 1) / LANES; b < BLOCKS; b++) {
                vector d[3];
                EACH_AXIS d[k] = x[k][b] - own[k], d[k] -= rounded(d[k]);
                vector r2 = d[0] * d[0] + d[1] * d[1] + d[2] * d[2];
                if (!any(r2 < reach)) continue;
                mask j = b * LANES + (mask){0, 1, 2, 3};
                vector inverse2 = 1 / (box * box) / r2, inverse6 = inverse2 * inverse2 * inverse2;
                vector strength = inverse2 * inverse6 * (24 * box - 48 * box * inverse6);
                strength = zero_unless((r2 < reach) & (j > i) & (j < (long)ATOMS), strength);
                EACH_AXIS slope[k][b] += strength * d[k], pull[k] += strength * d[k];
            }
            EACH_AXIS reaction[i][k] = sum_of(pull[k]);
        }
#pragma omp critical
        for (int i = 0; i < ATOMS; i++)
            EACH_AXIS d_positions[i][k] += numbers(slope[k])[i] - reaction[i][k];
    }
}
