// What the kernels share: one token's arrays, which stay in the first-level cache for all rounds,
// and the loops over the tokens. HEADS, OUTPUTS, SIZE and the kernel's constants are given by -D.

#include <math.h>
#include <string.h>

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
constexpr int PARTS = (SIZE + LANES - 1) / LANES;  // of a capsule; the last is padded with zeros

template <int COUNT>
struct Floats {
  typedef float Vector __attribute__((vector_size(4 * COUNT)));
};
typedef Floats<LANES>::Vector Lanes;
typedef Lanes Capsule[PARTS];
typedef Capsule Votes[HEADS];  // for one output capsule
typedef float Shares[HEADS][OUTPUTS];

#define EACH(index, count) for (int index = 0; index < count; ++index)

struct Token {
  Votes votes[OUTPUTS], grad_votes[OUTPUTS];
  Capsule capsules[OUTPUTS];  // their gradient, in the backward pass
  Shares couplings[ITERATIONS];
  float grad_betas[2][OUTPUTS];
};

static void route(Token& token, const float* betas);
static void route_backward(Token& token, const float* betas);

static inline void copy(void* to, const void* from, int floats) {
  memcpy(to, from, floats * sizeof(float));
}

// Combines the lanes, half with half.
template <typename Vector, typename Combine>
static inline float fold(Vector lanes, Combine combine) {
  if constexpr (sizeof lanes == 16) {
    return combine(combine(lanes[0], lanes[2]), combine(lanes[1], lanes[3]));
  } else {
    typename Floats<sizeof lanes / 8>::Vector halves[2];
    memcpy(halves, &lanes, sizeof lanes);
    return fold(combine(halves[0], halves[1]), combine);
  }
}

static inline float sum(Lanes lanes) {
  return fold(lanes, [](auto left, auto right) { return left + right; });
}

static inline float dot(const Capsule& left, const Capsule& right) {
  Lanes products = {};
  EACH(p, PARTS) products += left[p] * right[p];
  return sum(products);
}

// Sums the votes over the heads, by column l of the weights.
static inline void weighted_sum(const Shares& weights, int l, const Votes& votes, Capsule& total) {
  EACH(p, PARTS) {
    Lanes part = {};
    EACH(h, HEADS) part += weights[h][l] * votes[h][p];
    total[p] = part;
  }
}

static inline void softmax(const Shares& logits, Shares& couplings) {
  EACH(h, HEADS) {
    float top = logits[h][0], total = 0;
    EACH(l, OUTPUTS) top = logits[h][l] > top ? logits[h][l] : top;
    EACH(l, OUTPUTS) total += couplings[h][l] = expf(logits[h][l] - top);
    EACH(l, OUTPUTS) couplings[h][l] /= total;
  }
}

// Turns the gradient of the couplings into that of their logits.
static inline void softmax_backward(const Shares& couplings, Shares& grad) {
  EACH(h, HEADS) {
    float total = 0;
    EACH(l, OUTPUTS) total += couplings[h][l] * grad[h][l];
    EACH(l, OUTPUTS) grad[h][l] = couplings[h][l] * (grad[h][l] - total);
  }
}

// Calls `visit(token, row)` with each token's votes loaded. `row(i)` is the place of the token
// in the i-th slice of a tensor (slices, n, l). A token's result does not depend on the threads.
template <typename Visit>
static void each_token(const float* votes, long tokens, int threads, Visit visit) {
#pragma omp parallel num_threads(threads) if (tokens >= 16)
  {
    Token* token = new Token();
    EACH(h, HEADS) EACH(l, OUTPUTS) token->couplings[0][h][l] = 1.0f / OUTPUTS;
#pragma omp for
    for (long n = 0; n < tokens; ++n) {
      auto row = [=](long slice) { return (slice * tokens + n) * OUTPUTS; };
      EACH(h, HEADS) EACH(l, OUTPUTS) copy(token->votes[l][h], votes + (row(h) + l) * SIZE, SIZE);
      visit(*token, row);
    }
    delete token;
  }
}

extern "C" void forward(const float* votes, const float* betas, float* capsules, float* couplings,
                        long tokens, int threads) {
  each_token(votes, tokens, threads, [=](Token& token, auto row) {
    route(token, betas);
    EACH(l, OUTPUTS) copy(capsules + (row(0) + l) * SIZE, token.capsules[l], SIZE);
    EACH(i, ITERATIONS - 1) EACH(h, HEADS) {
      copy(couplings + row(i * HEADS + h), token.couplings[i + 1][h], OUTPUTS);
    }
  });
}

// Overwrites the votes with their gradient.
extern "C" void backward(float* votes, const float* betas, const float* grad,
                         const float* couplings, float* grad_betas, long tokens, int threads) {
  each_token(votes, tokens, threads, [=](Token& token, auto row) {
    memset(token.capsules, 0, sizeof token.capsules);  // an overflow may have reached the padding
    EACH(l, OUTPUTS) copy(token.capsules[l], grad + (row(0) + l) * SIZE, SIZE);
    EACH(i, ITERATIONS - 1) EACH(h, HEADS) {
      copy(token.couplings[i + 1][h], couplings + row(i * HEADS + h), OUTPUTS);
    }
    memset(token.grad_votes, 0, sizeof token.grad_votes);
    memset(token.grad_betas, 0, sizeof token.grad_betas);
    route_backward(token, betas);
    EACH(i, BETAS) copy(grad_betas + row(i), token.grad_betas[i], OUTPUTS);
    EACH(h, HEADS) EACH(l, OUTPUTS) {
      copy(votes + (row(h) + l) * SIZE, token.grad_votes[l][h], SIZE);
    }
  });
}
