/* The adjoint of the smoothing, with a series in each lane. The recurrence is linear, so the tape
 * holds only the misses. Its state is the forecast, level + DAMPING * trend, in place of the level,
 * which leaves one subtraction and one multiply-add on the chain from step to step.
 */

#include "vector.h"

enum { PERIOD = 12, GROUPS = VECTORS_FOR(SERIES) };
static const double DAMPING = 0.95;

static vector misses[GROUPS][MONTHS];

static void smooth(const double logits[][3], const double y[][MONTHS], double d_logits[][3],
                   int group) {
    /* Spare lanes repeat the last series. */
    int series[LANES];
    vector rates[3], seasons[PERIOD], level = {0}, *tape = misses[group];
    for (int lane = 0; lane < LANES; lane++) {
        series[lane] = group * LANES + lane < SERIES ? group * LANES + lane : SERIES - 1;
        for (int k = 0; k < 3; k++) rates[k][lane] = 1 / (1 + exp(-logits[series[lane]][k]));
    }
#define OBSERVED(t) (vector){y[series[0]][t], y[series[1]][t], y[series[2]][t], y[series[3]][t]}
    vector beta = rates[1], gamma = rates[2], gain = rates[0] + DAMPING * beta;

    for (int t = 0; t < PERIOD; t++) level += OBSERVED(t) / (double)PERIOD;
    for (int t = 0; t < PERIOD; t++) seasons[t] = OBSERVED(t) - level;
    vector trend = (OBSERVED(PERIOD) - OBSERVED(0)) / (double)PERIOD;
    vector forecast = level + DAMPING * trend;
    for (int t = PERIOD, month = 0; t < MONTHS; t++, month = month < PERIOD - 1 ? month + 1 : 0) {
        vector miss = tape[t] = apart(OBSERVED(t) - seasons[month]) - forecast;
        seasons[month] += gamma * miss;
        forecast = apart(forecast + DAMPING * DAMPING * trend) + gain * miss;
        trend = apart(DAMPING * trend) + beta * miss;
    }

    vector d_forecast = {0}, d_trend = {0}, d_seasons[PERIOD] = {0}, d_rates[3] = {0};
    for (int t = MONTHS - 1, month = 0; t >= PERIOD; t--, month = month ? month - 1 : PERIOD - 1) {
        vector miss = tape[t], outside = apart(miss + gamma * d_seasons[month]);
        vector d_miss = apart(outside + beta * d_trend) + gain * d_forecast;
        d_rates[0] += d_forecast * miss;
        d_rates[1] += d_trend * miss;
        d_rates[2] += d_seasons[month] * miss;
        d_trend = apart(DAMPING * d_trend) + DAMPING * DAMPING * d_forecast;
        d_forecast -= d_miss;
        d_seasons[month] -= d_miss;
    }
    d_rates[1] += DAMPING * d_rates[0];
    for (int k = 0; k < 3; k++) {
        vector d_logit = 2.0 / (MONTHS - PERIOD) * d_rates[k] * rates[k] * (1 - rates[k]);
        for (int lane = 0; lane < LANES; lane++) d_logits[series[lane]][k] = d_logit[lane];
    }
}

void gradient(const double logits[][3], const double y[][MONTHS], double d_logits[][3]) {
#pragma omp parallel for
    for (int group = 0; group < GROUPS; group++) smooth(logits, y, d_logits, group);
}
