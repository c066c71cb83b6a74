/* Both SBF models as plain C, in single precision and written so that every loop vectorises. */
#include <stdint.h>

static double uniform(uint64_t *state) {
    uint64_t z = *state += 0x9E3779B97F4A7C15u;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return (int64_t)((z ^ (z >> 31)) >> 11) * 0x1p-53;
}

/* A unit is active when its countdown has just been refilled. */
static void move_weight(int n, const int32_t *restrict period, const int32_t *restrict left,
                        float *restrict weight, int rewarded, float rate) {
    float giving = 0;
    int receivers = 0;
    for (int i = 0; i < n; i++) {
        int receives = (left[i] == period[i]) == rewarded;
        float w = weight[i];
        giving += receives ? 0 : w;
        receivers += receives;
    }
    if (!receivers) return;
    float share = rate * giving / receivers;
    for (int i = 0; i < n; i++) {
        int receives = (left[i] == period[i]) == rewarded;
        weight[i] = weight[i] * (receives ? 1 : 1 - rate) + (receives ? share : 0);
    }
}

/* Steps from `now`, rewarded at multiples of `criterion`. With `forced`, it acts where that says.
   Returns the summed probability of acting. */
double automaton_run(int n, const int32_t *restrict period, int32_t *restrict left,
                     float *restrict weight, uint64_t *random, int64_t now, int64_t steps,
                     int64_t criterion, const uint8_t *forced) {
    double expected = 0;
    for (int64_t step = 0; step < steps; step++) {
        float probability = 0;
        for (int i = 0; i < n; i++) {
            int32_t count = left[i] - 1, refill = period[i];
            float w = weight[i];
            probability += count ? 0 : w;
            left[i] = count ? count : refill;
        }
        expected += probability;
        if (forced ? forced[step] : uniform(random) < probability)
            move_weight(n, period, left, weight, (now + step + 1) % criterion == 0, 0.1f);
    }
    return expected;
}

void sinusoidal_run(int n, const float *restrict turn_cos, const float *restrict turn_sin,
                    const float *restrict weight, float *restrict cosine, float *restrict sine,
                    int64_t steps, double *outputs) {
    for (int64_t step = 0; step < steps; step++) {
        float output = 0;
        for (int i = 0; i < n; i++) {
            float c = cosine[i] * turn_cos[i] - sine[i] * turn_sin[i];
            sine[i] = sine[i] * turn_cos[i] + cosine[i] * turn_sin[i];
            cosine[i] = c;
            output += weight[i] * c;
        }
        outputs[step] = output;
    }
}
