// EM routing of one token. ../__init__.py defines the letters; here i is h, and j is l.
//
// Forward, from c = 1 / l, for t = 1 to R. Round R ends with v_j = a_j μ_j in place of the E step.
//   M:  m_j = Σ_i c_ij + ε      w_ij = c_ij / m_j      μ_j = Σ_i w_ij û_ij      δ_ij = û_ij − μ_j
//       σ²_j = Σ_i w_ij δ²_ij + VARIANCE_FLOOR      L_j = log Π_D σ²_j      κ_j = βu_j + L_j / 2D
//       z_j = (t / R) (βa_j − m_j κ_j)      a_j = sigmoid(z_j)
//   E:  e_ij = δ²_ij·(1 / σ²_j) + L_j      c_ij = softmax_j(log a_j − e_ij / 2T)
//
// Backward, for t = R to 1. In round R, ∂v is given and ∂b = 0; in the others, ∂v = 0.
//   ∂z_j = (1 − a_j) (a_j μ_j·∂v_j + Σ_i ∂b_ij)      ∂e_ij = −∂b_ij / 2T
//   ∂cost_j = −(t / R) ∂z_j      ∂βa_j −= ∂cost_j      ∂βu_j += m_j ∂cost_j
//   ∂L_j = Σ_i ∂e_ij + m_j ∂cost_j / 2D      ∂σ²_j = (∂L_j − Σ_i ∂e_ij δ²_ij / σ²_j) / σ²_j
//   ∂μ_j = a_j ∂v_j − 2 Σ_i ∂e_ij δ_ij / σ²_j − 2 (ε / m_j) μ_j ∂σ²_j
//   ∂û_ij += w_ij (2 δ_ij ∂σ²_j + ∂μ_j) + 2 ∂e_ij δ_ij / σ²_j      p_ij = δ_ij·(δ_ij ∂σ²_j + ∂μ_j)
//   ∂c_ij = (p_ij − Σ_i w_ij p_ij + (ε / m_j) μ_j·∂μ_j) / m_j + κ_j ∂cost_j
//   ∂b_ij = c_ij (∂c_ij − Σ_j c_ij ∂c_ij), for round t − 1

constexpr int BETAS = 2;

#include "tokens.h"

static inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

static inline float log_sigmoid(float x) { return (x < 0 ? x : 0) - logf(1 + expf(-fabsf(x))); }

// Sums the logarithms, by taking one logarithm of the product. Its exponents are taken out and
// added up on the way, so it cannot overflow.
static inline float sum_of_logs(const Capsule& positive) {
  typedef int Bits __attribute__((vector_size(sizeof(Lanes))));
  Lanes mantissas = Lanes{} + 1;
  Bits exponents = {};
  EACH(p, PARTS) {
    const Bits bits = (Bits)(mantissas * positive[p]);
    exponents += (bits >> 23) - 127;
    mantissas = (Lanes)((bits & 0x007fffff) | 0x3f800000);
  }
  const float product = fold(mantissas, [](auto left, auto right) { return left * right; });
  return logf(product) + logf(2) * sum(__builtin_convertvector(exponents, Lanes));
}

// The M step for capsule l.
struct Gaussian {
  float mass = 0, weights[HEADS], log_det, unit_cost, logit;
  Capsule mean, precision;

  Gaussian(const Token& token, int round, int l, const float* betas) {
    const Votes& votes = token.votes[l];
    EACH(h, HEADS) mass += token.couplings[round][h][l];
    mass += MASS_EPS;
    EACH(h, HEADS) weights[h] = token.couplings[round][h][l] / mass;
    Capsule variance;
    EACH(p, PARTS) {
      Lanes centre = {}, spread = {};
      EACH(h, HEADS) centre += weights[h] * votes[h][p];
      EACH(h, HEADS) spread += weights[h] * ((votes[h][p] - centre) * (votes[h][p] - centre));
      mean[p] = centre;
      variance[p] = spread + VARIANCE_FLOOR;
    }
    for (int i = SIZE; i < PARTS * LANES; ++i) variance[PARTS - 1][i % LANES] = 1;  // the padding
    EACH(p, PARTS) precision[p] = 1 / variance[p];
    log_det = sum_of_logs(variance);
    unit_cost = betas[OUTPUTS + l] + log_det * (0.5f / SIZE);
    logit = (betas[l] - mass * unit_cost) * (round + 1) / ITERATIONS;
  }
};

static void route(Token& token, const float* betas) {
  EACH(round, ITERATIONS - 1) {
    Shares logits;
    EACH(l, OUTPUTS) {
      const Gaussian fit(token, round, l, betas);
      const float prior = log_sigmoid(fit.logit);
      EACH(h, HEADS) {
        Lanes misfit = {};
        EACH(p, PARTS) {
          const Lanes deviation = token.votes[l][h][p] - fit.mean[p];
          misfit += deviation * deviation * fit.precision[p];
        }
        logits[h][l] = prior + (sum(misfit) + fit.log_det) * (-0.5f / TEMPERATURE);
      }
    }
    softmax(logits, token.couplings[round + 1]);
  }
  EACH(l, OUTPUTS) {
    const Gaussian fit(token, ITERATIONS - 1, l, betas);
    const float activation = sigmoid(fit.logit);
    EACH(p, PARTS) token.capsules[l][p] = activation * fit.mean[p];
  }
}

static void route_backward(Token& token, const float* betas) {
  Shares grads = {};  // holds ∂b, and is overwritten by ∂c column by column
#pragma GCC unroll 3
  for (int round = ITERATIONS - 1; round >= 0; --round) {
    EACH(l, OUTPUTS) {
      const Gaussian fit(token, round, l, betas);
      const Votes& votes = token.votes[l];

      // What this round's results were used for: the output, or the next couplings.
      const bool last = round == ITERATIONS - 1;
      const float activation = last ? sigmoid(fit.logit) : 0;
      float grad_misfit[HEADS], grad_prior = 0;
      EACH(h, HEADS) grad_prior += grads[h][l];
      EACH(h, HEADS) grad_misfit[h] = grads[h][l] * (-0.5f / TEMPERATURE);
      const float grad_logit =
          (last ? dot(token.capsules[l], fit.mean) * activation : grad_prior) * sigmoid(-fit.logit);

      // The activation.
      const float grad_cost = -grad_logit * (round + 1) / ITERATIONS;
      token.grad_betas[0][l] -= grad_cost;
      token.grad_betas[1][l] += grad_cost * fit.mass;
      const float grad_log_det =
          grad_prior * (-0.5f / TEMPERATURE) + grad_cost * fit.mass * (0.5f / SIZE);

      // The Gaussian.
      Lanes by_weight[HEADS] = {}, by_mass = {};
      EACH(p, PARTS) {
        const Lanes mean = fit.mean[p], precision = fit.precision[p];
        Lanes first = {}, second = {};
        if (!last) EACH(h, HEADS) {
          const Lanes deviation = votes[h][p] - mean;
          first += grad_misfit[h] * deviation;
          second += grad_misfit[h] * deviation * deviation;
        }
        const Lanes grad_variance = precision * (grad_log_det - precision * second);
        const Lanes grad_mean = activation * token.capsules[l][p] - 2 * precision * first -
                                2 * MASS_EPS / fit.mass * mean * grad_variance;
        EACH(h, HEADS) {
          const Lanes deviation = votes[h][p] - mean;
          const Lanes half_way = deviation * grad_variance + grad_mean;
          Lanes& grad = token.grad_votes[l][h][p];
          grad += fit.weights[h] * (deviation * grad_variance + half_way);
          if (!last) grad += grad_misfit[h] * (2 * precision * deviation);
          if (round > 0) by_weight[h] += deviation * half_way;
        }
        by_mass += mean * grad_mean;
      }

      if (round == 0) continue;
      float grad_weights[HEADS], average = -MASS_EPS / fit.mass * sum(by_mass);
      EACH(h, HEADS) average += fit.weights[h] * (grad_weights[h] = sum(by_weight[h]));
      const float by_cost = grad_cost * fit.unit_cost;
      EACH(h, HEADS) grads[h][l] = (grad_weights[h] - average) / fit.mass + by_cost;
    }
    softmax_backward(token.couplings[round], grads);
  }
}
