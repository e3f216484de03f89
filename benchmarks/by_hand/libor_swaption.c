/* The pathwise adjoint, with a path in each lane and each vector of paths run there and back before
 * the next. The adjoint is that of the rates' logarithms, which needs neither exponentials nor
 * divisions. Rates that are already fixed are skipped, and the tape fits the first cache.
 */

#include "vector.h"

enum { EXPIRY = RATES / 2 };
_Static_assert(PATHS % LANES == 0, "the paths must fill whole vectors");
static const double TENOR = 0.25, STRIKE = 0.05;

static inline vector share_of(vector rate) { return TENOR * rate / (1 + TENOR * rate); }

static void add_paths(const double *start, const double *sigma, const double noise[][EXPIRY],
                      vector *restrict d_log_start, vector *restrict d_sigma) {
    vector rates[RATES], growth[RATES], shares[EXPIRY][RATES], last_exposure[EXPIRY];
    for (int i = 0; i < RATES; i++) rates[i] = start[i] + (vector){0};
    for (int t = 0; t < EXPIRY; t++) {
        /* The exposure is the shock plus the drift, which sums over the rates so far. */
        vector shock = {noise[0][t], noise[1][t], noise[2][t], noise[3][t]};
        vector exposure = sqrt(TENOR) * shock;
        for (int i = t + 1; i < RATES; i++) {
            exposure += TENOR * sigma[i] * (shares[t][i] = share_of(rates[i]));
            growth[i] = sigma[i] * (exposure - TENOR / 2 * sigma[i]);
        }
        last_exposure[t] = exposure;
        for (int i = LANES * (t + 1); i < LANES * RATES; i++)
            numbers(rates)[i] *= exp(numbers(growth)[i]);
    }

    vector discounts[RATES], final_shares[RATES], discount = 1 + (vector){0}, swap = {0};
    for (int i = 0; i < RATES; i++) {
        discounts[i] = discount *= 1 - (final_shares[i] = share_of(rates[i]));
        if (i >= EXPIRY) swap += TENOR * discount * (rates[i] - STRIKE);
    }
    mask exercised = swap > 0;
    if (!any(exercised)) return;

    vector d_log[RATES], later = {0};
    for (int i = RATES - 1; i >= 0; i--) {
        vector payment = i >= EXPIRY ? TENOR * discounts[i] : (vector){0};
        later += payment * (rates[i] - STRIKE);
        d_log[i] = zero_unless(exercised, payment * rates[i] - final_shares[i] * later);
    }
    for (int t = EXPIRY - 1; t >= 0; t--) {
        vector exposure = last_exposure[t], d_exposure = {0};
        for (int i = RATES - 1; i > t; i--) {
            vector share = shares[t][i], drift = TENOR * sigma[i] * share;
            d_exposure += sigma[i] * d_log[i];
            d_sigma[i] += d_log[i] * (exposure - TENOR * sigma[i]) + TENOR * d_exposure * share;
            d_log[i] += d_exposure * drift * (1 - share);
            exposure -= drift;
        }
    }
    for (int i = 0; i < RATES; i++) d_log_start[i] += d_log[i];
}

void gradient(const double *forwards, const double *volatility, const double noise[][EXPIRY],
              double *d_forwards, double *d_volatility) {
    for (int i = 0; i < RATES; i++) d_forwards[i] = d_volatility[i] = 0;
#pragma omp parallel
    {
        vector d_log_start[RATES] = {0}, d_sigma[RATES] = {0};
#pragma omp for nowait
        for (int path = 0; path < PATHS; path += LANES)
            add_paths(forwards, volatility, noise + path, d_log_start, d_sigma);
#pragma omp critical
        for (int i = 0; i < RATES; i++) {
            d_forwards[i] += 100.0 / PATHS * sum_of(d_log_start[i]) / forwards[i];
            d_volatility[i] += 100.0 / PATHS * sum_of(d_sigma[i]);
        }
    }
}
