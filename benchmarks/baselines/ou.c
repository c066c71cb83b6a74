/* The OU log-likelihood by one Kalman filter per tau.
 *
 * It is told the number of samples in advance, which a stream is not. `together` filters take
 * each sample in turn: all of them to read the samples once, a few to keep their state in cache.
 * Rows of `y` and `means` are `stride` apart, and 64-byte aligned.
 */
#include <math.h>

static inline double step(const double *restrict y, double *restrict mean, long channels,
                          double a, double b) {
    y = __builtin_assume_aligned(y, 64);
    mean = __builtin_assume_aligned(mean, 64);
    double sums[4][4] = {{0}}, sum = 0; /* Separate sums hide the latency of each addition. */
    long c = 0;
    for (; c + 16 <= channels; c += 16)
        for (int k = 0; k < 4; k++)
            for (int i = 0; i < 4; i++) {
                long at = c + 4 * k + i;
                double error = y[at] - mean[at];
                sums[k][i] += error * error;
                mean[at] = a * y[at] - b * error;
            }
    for (; c < channels; c++) {
        double error = y[c] - mean[c];
        sum += error * error;
        mean[c] = a * y[c] - b * error;
    }
    for (int i = 0; i < 4; i++) sum += sums[0][i] + sums[1][i] + sums[2][i] + sums[3][i];
    return sum;
}

void ou_log_likelihood(const double *y, long samples, long channels, long stride,
                       const double *decays, long taus, double v, long together,
                       double *means, double *out) {
    for (long first = 0; first < taus; first += together) {
        long count = taus - first < together ? taus - first : together;
        double a[count], p[count], quadratic[count], log_det[count], product[count];
        for (long j = 0; j < count; j++) {
            a[j] = exp(-decays[first + j] / (samples - 1));
            p[j] = product[j] = 1;
            quadratic[j] = log_det[j] = 0;
        }
        for (long i = 0; i < count * stride; i++) means[i] = 0;
        for (long t = 0; t < samples; t++)
            for (long j = 0; j < count; j++) {
                double s = p[j] + v, inverse = 1 / s, b = a[j] * v * inverse;
                quadratic[j] +=
                    inverse * step(y + t * stride, means + j * stride, channels, a[j], b);
                p[j] = 1 - a[j] * a[j] + a[j] * b * p[j];
                product[j] *= s;
                if (t % 16 == 15 || t == samples - 1) { /* One logarithm serves 16 samples. */
                    log_det[j] += log(product[j]);
                    product[j] = 1;
                }
            }
        for (long j = 0; j < count; j++)
            out[first + j] =
                -0.5 * (quadratic[j] + channels * (log_det[j] + samples * log(2 * M_PI)));
    }
}

/* The same filters on a stream, with a call for each sample. */
struct stream {
    long channels, stride, taus, samples;
    double v, *means, *a, *p, *quadratic, *log_det, *product;
};

void ou_update(struct stream *f, const double *y) {
    f->samples++;
    for (long j = 0; j < f->taus; j++) {
        double a = f->a[j], s = f->p[j] + f->v, inverse = 1 / s, b = a * f->v * inverse;
        f->quadratic[j] += inverse * step(y, f->means + j * f->stride, f->channels, a, b);
        f->p[j] = 1 - a * a + a * b * f->p[j];
        f->product[j] *= s;
        if (f->samples % 16 == 0) {
            f->log_det[j] += log(f->product[j]);
            f->product[j] = 1;
        }
    }
}
