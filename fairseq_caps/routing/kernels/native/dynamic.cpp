// Dynamic routing of one token, as in ../dynamic.py.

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
      mix(token.couplings[round], l, token.votes[l], capsule);
      const float scale = squash_scale(dot(capsule, capsule));
      EACH(p, PARTS) capsule[p] *= scale;
      if (!last) EACH(h, HEADS) logits[h][l] += dot(token.votes[l][h], capsule);
    }
    if (!last) couple(logits, token.couplings[round + 1]);
  }
}

static void route_back(Token& token, const float*) {
  Shares grad_logits = {}, grad_couplings;
  for (int round = ITERATIONS - 1; round >= 0; --round) {
    const Shares& couplings = token.couplings[round];
    EACH(l, OUTPUTS) {
      const Votes& votes = token.votes[l];
      Capsule total, grad_total, &grad = token.capsules[l];
      mix(couplings, l, votes, total);
      if (round < ITERATIONS - 1) mix(grad_logits, l, votes, grad);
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
    couple_backward(couplings, grad_couplings);
    EACH(h, HEADS) EACH(l, OUTPUTS) grad_logits[h][l] += grad_couplings[h][l];
  }
}
