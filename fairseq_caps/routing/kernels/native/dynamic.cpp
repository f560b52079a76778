// Dynamic routing of one token. ../__init__.py defines the letters; here i is h, and j is l.
//
// Forward, from b = 0, for t = 1 to R; the last v is the output:
//   c_ij = softmax_j(b_ij)      s_j = Σ_i c_ij û_ij      q_j = s_j·s_j
//   g_j = √(q_j + ε) / (1 + q_j)      v_j = g_j s_j      b_ij += û_ij·v_j
//
// Backward, from ∂b = 0, for t = R to 1; ∂v is given in round R, and then is Σ_i ∂b_ij û_ij:
//   ∂s_j = g_j ∂v_j + g_j (1 / (q_j + ε) − 2 / (1 + q_j)) (s_j·∂v_j) s_j
//   ∂û_ij += ∂b_ij g_j s_j + c_ij ∂s_j
//   ∂c_ij = û_ij·∂s_j      ∂b_ij += c_ij (∂c_ij − Σ_j c_ij ∂c_ij)

constexpr int BETAS = 0;

#include "tokens.h"

static inline float squash_scale(float squared) {
  return sqrtf(squared + SQUASH_EPS) / (1 + squared);
}

static void route(Token& token, const float*) {
  Shares logits = {};
  EACH(round, ITERATIONS) {
    const bool last = round == ITERATIONS - 1;
    EACH(l, OUTPUTS) {
      Capsule& capsule = token.capsules[l];
      weighted_sum(token.couplings[round], l, token.votes[l], capsule);
      const float scale = squash_scale(dot(capsule, capsule));
      EACH(p, PARTS) capsule[p] *= scale;
      if (!last) EACH(h, HEADS) logits[h][l] += dot(token.votes[l][h], capsule);
    }
    if (!last) softmax(logits, token.couplings[round + 1]);
  }
}

static void route_backward(Token& token, const float*) {
  Shares grad_logits = {}, grad_couplings;
  for (int round = ITERATIONS - 1; round >= 0; --round) {
    const Shares& couplings = token.couplings[round];
    EACH(l, OUTPUTS) {
      const Votes& votes = token.votes[l];
      Capsule total, grad_total, &grad = token.capsules[l];
      weighted_sum(couplings, l, votes, total);
      if (round < ITERATIONS - 1) weighted_sum(grad_logits, l, votes, grad);
      const float squared = dot(total, total), scale = squash_scale(squared);
      const float slope = scale * (1 / (squared + SQUASH_EPS) - 2 / (1 + squared));
      const float along = slope * dot(total, grad);
      EACH(p, PARTS) grad_total[p] = scale * grad[p] + along * total[p];
      EACH(h, HEADS) {
        const float by_logit = grad_logits[h][l] * scale, by_total = couplings[h][l];
        EACH(p, PARTS) token.grad_votes[l][h][p] += by_logit * total[p] + by_total * grad_total[p];
        if (round > 0) grad_couplings[h][l] = dot(votes[h], grad_total);
      }
    }
    if (round == 0) break;
    softmax_backward(couplings, grad_couplings);
    EACH(h, HEADS) EACH(l, OUTPUTS) grad_logits[h][l] += grad_couplings[h][l];
  }
}
