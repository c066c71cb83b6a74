/* Microstimuli and one Q(lambda) step, with every size known to the compiler. */
#include <math.h>
#include <stdint.h>

enum { CUES = 2, COUNT = 50, FEATURES = CUES * COUNT, ACTIONS = 4 };

/* Each step is allowed one action, so that all the rows stay busy. Returns the last TD error. */
double td_run(int64_t steps, const int8_t *onsets, const double *rewards, const int64_t *actions,
              double width, double decay, double rate, double discount, double trace_decay,
              double *weights_out)
{
    _Alignas(64) double w[ACTIONS][FEATURES] = {0}, e[ACTIONS][FEATURES] = {0};
    _Alignas(64) double x[FEATURES], centre[FEATURES], height[FEATURES] = {0};
    const double kept = exp(decay - 1), sharpness = -0.5 / (width * width);
    double expected = 0, error = 0;
    for (int j = 0; j < FEATURES; j++)
        centre[j] = (j % COUNT + 1.0) / COUNT;
    for (int64_t t = 0; t < steps; t++) {
        for (int j = 0; j < FEATURES; j++)
            height[j] *= kept;
        if (onsets[t] >= 0)
            for (int j = 0; j < COUNT; j++)
                height[onsets[t] * COUNT + j] = 1;
        for (int j = 0; j < FEATURES; j++) {
            const double d = height[j] - centre[j];
            x[j] = height[j] * exp(sharpness * d * d) * (1 / sqrt(2 * M_PI));
        }
        double q[ACTIONS] = {0};
        for (int a = 0; a < ACTIONS; a++)
            for (int j = 0; j < FEATURES; j++)
                q[a] += w[a][j] * x[j];
        const int64_t action = actions[t];
        error = t ? rewards[t] + discount * q[action] - expected : 0;
        for (int a = 0; a < ACTIONS; a++)
            for (int j = 0; j < FEATURES; j++) {
                w[a][j] += rate * error * e[a][j];
                e[a][j] *= discount * trace_decay;
            }
        expected = 0;
        for (int j = 0; j < FEATURES; j++) {
            expected += w[action][j] * x[j];
            e[action][j] += x[j];
        }
    }
    for (int a = 0; a < ACTIONS; a++)
        for (int j = 0; j < FEATURES; j++)
            weights_out[a * FEATURES + j] = w[a][j];
    return error;
}
