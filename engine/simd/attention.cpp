// Attention in one kernel. The scores of a few queries and keys at a time stay in the first cache.
#include <cfloat>

#include "maths.h"
#include "product.h"

namespace simd {
namespace {

constexpr Index kBlocks = 4;  // vectors of queries in one task
constexpr Index kKeys = 96;   // in one chunk: whole register tiles, and whole vectors

// Some neighbouring keys of one head, and their values.
struct Chunk {
  const char *keys, *values;
  Index first, count;
};

// What both kernels share: finding a head's rows, and reading them as floats.
class Heads {
 protected:
  Heads(const Attention& spec, Scratch& scratch)
      : spec_(spec),
        size_(element_bytes(spec.element)),
        staged_(scratch.per_thread(kKeys * round_up(max(spec.depth, spec.width), kLanes) * sizeof(float))) {}

  template <class F>
  void for_chunks(const Context& context, Index head, const F& function) const {
    const Index group = head / (spec_.heads / spec_.key_heads);
    for (Index part = 0, start = 0; part < 2; start += spec_.lengths[part++]) {
      const Index length = spec_.lengths[part];
      for (Index key = 0; key < length; key += kKeys) {
        const Index row = group * length + key;
        function(Chunk{context.at(spec_.keys[part]) + row * spec_.depth * size_,
                       context.at(spec_.values[part]) + row * spec_.width * size_, start + key,
                       min(kKeys, length - key)});
      }
    }
  }

  // `count` values as floats: where they lie, or else in `buffer`.
  const float* floats(const char* from, Index count, float* buffer) const {
    if (spec_.element == kFp32) return reinterpret_cast<const float*>(from);
    widen(spec_.element, from, count, buffer);
    return buffer;
  }

  char* row_of(const Context& context, Address matrix, Index head, Index query, Index length) const {
    return context.at(matrix) + (head * spec_.queries + query) * length * size_;
  }

  char* mask_of(const Context& context, Index head, Index query, Index key) const {
    return context.at(spec_.mask) + (head * spec_.mask_head_stride + query * spec_.mask_row_stride + key) * size_;
  }

  // Scores overflow in fp16 just as they would in a blob.
  void round_scores(float* scores, Index vectors) const {
    if (spec_.element != kFp16) return;
    for (Index i = 0; i < vectors * kLanes; i += kLanes) store(scores + i, round_to_half(load(scores + i)));
  }

  void add_mask(float* scores, const float* mask, Index vectors) const {
    for (Index i = 0; i < vectors * kLanes; i += kLanes) store(scores + i, load(scores + i) + load(mask + i));
    round_scores(scores, vectors);
  }

  const Attention& spec_;
  const Index size_;
  const Area staged_;
};

// Each lane has one query, so the softmax never crosses lanes, and keys and values are broadcast from where they lie.
// The sums so far are scaled down whenever a chunk brings a higher score.
class ManyQueries : Heads {
 public:
  ManyQueries(const Attention& spec, Scratch& scratch)
      : Heads(spec, scratch),
        paired_(spec.arithmetic == kBrains),
        words_(spec.depth / word_channels(spec.arithmetic)),
        value_bytes_(round_up(spec.width, paired_ ? kLanes : 1) * sizeof(float)),
        key_rows_(scratch.shared(kKeys * sizeof(Index))),
        key_steps_(scratch.shared(words_ * sizeof(Index))),
        value_rows_(scratch.shared(kKeys * sizeof(Index))),
        features_(scratch.shared(spec.width * sizeof(Index))),
        queries_(scratch.per_thread(kBlocks * spec.depth * kVectorBytes)),
        scores_(scratch.per_thread(kBlocks * kKeys * kVectorBytes)),
        sums_(scratch.per_thread(kBlocks * spec.width * kVectorBytes)) {}

  void run(const Context& context) const {
    consecutive_steps(context.at<Index>(key_steps_), words_, sizeof(float));
    for (Index key = 0; key < kKeys; ++key) {
      context.at<Index>(key_rows_)[key] = key * words_ * sizeof(float);
      context.at<Index>(value_rows_)[key] = key * value_bytes_;
    }
    for (Index i = 0; i < spec_.width; ++i) context.at<Index>(features_)[i] = i * sizeof(float);
    const Index blocks = divide_up(spec_.queries, kLanes), parts = divide_up(blocks, kBlocks);
    context.tasks(spec_.heads * parts, [&](Index task, int thread) {
      const Index first = blocks * (task % parts) / parts, last = blocks * (task % parts + 1) / parts;
      attend(context, task / parts, Channels{0, 0, spec_.queries}.part(first, last - first), thread);
    });
  }

 private:
  // A row-major matrix, with its rows as the channels.
  View transposed(char* data, Index row_stride) const {
    return View(data, {{}, spec_.element, spec_.queries, 1, row_stride, 1});
  }

  void attend(const Context& context, Index head, const Channels& queries, int thread) const {
    const Index blocks = queries.blocks(), width = spec_.width;
    float *panel = context.at<float>(queries_, thread), *scores = context.at<float>(scores_, thread);
    float* sums = context.at<float>(sums_, thread);
    const View q = transposed(row_of(context, spec_.q, head, 0, spec_.depth), spec_.depth);
    Vec highest[kBlocks], totals[kBlocks];
    for (Index n = 0; n < blocks; ++n) {
      float* to = panel + n * words_ * kLanes;
      q.copy_to(to, queries.part(n, 1).first, queries.part(n, 1).count, 0, spec_.depth);
      if (paired_) pair_up(to, spec_.depth, to);
      highest[n] = splat(-FLT_MAX);  // finite, since a whole chunk may be masked by −∞
      totals[n] = Vec{};
    }
    fill(sums, blocks * width, Vec{});

    for_chunks(context, head, [&](const Chunk& chunk) {
      score(context, chunk, blocks, thread);
      for (Index n = 0; n < blocks; ++n) {
        float* own = scores + n * chunk.count * kLanes;
        round_scores(own, chunk.count);
        if (spec_.mask.region) {
          Buffer mask;
          const View rows = transposed(mask_of(context, head, 0, 0), spec_.mask_row_stride);
          rows.copy_to(mask, queries.part(n, 1).first, queries.part(n, 1).count, chunk.first, chunk.count);
          add_mask(own, mask, chunk.count);
        }
        scale_rows(sums + n * width * kLanes, exponentiate(own, chunk.count, highest[n], totals[n]));
        if (paired_) pair_up(own, chunk.count, scores + n * divide_up(chunk.count, 2) * kLanes);
      }
      add_values(context, chunk, blocks, thread);
    });

    const View y = transposed(row_of(context, spec_.y, head, 0, width), width);
    for (Index n = 0; n < blocks; ++n) {
      scale_rows(sums + n * width * kLanes, 1.0f / totals[n]);
      y.write(sums + n * width * kLanes, queries.part(n, 1).first, queries.part(n, 1).count, 0, width);
    }
  }

  // Leaves the chunk's scores as [block][key][lane].
  void score(const Context& context, const Chunk& chunk, Index blocks, int thread) const {
    const void* keys = chunk.keys;
    if (!paired_) keys = floats(chunk.keys, chunk.count * spec_.depth, context.at<float>(staged_, thread));
    alignas(kCacheLine) float scales[kBlocks * kLanes];
    fill(scales, kBlocks, splat(float(spec_.scale)));
    Outlet outlet;
    outlet.y = context.at(scores_, thread);
    outlet.scale = scales;
    outlet.block_stride = chunk.count * kLanes;
    product(keys, context.at<Index>(key_rows_), context.at<Index>(key_steps_), words_ / 4, words_ % 4,
            context.at(queries_, thread))
        .run(chunk.count, blocks, outlet);
  }

  // Turns scores into weights, and updates the softmax's state. Returns the factor for all that was summed before.
  static Vec exponentiate(float* scores, Index count, Vec& highest, Vec& total) {
    Vec top = highest, other = load(scores + (count - 1) * kLanes), sum{};
    for (Index key = 0; key + 1 < count; key += 2) {
      top = at_least(top, load(scores + key * kLanes));
      other = at_least(other, load(scores + (key + 1) * kLanes));
    }
    top = at_least(top, other);
    for (Index i = 0; i < count * kLanes; i += kLanes) {
      const Vec weight = saturating_exp(load(scores + i) - top);
      store(scores + i, weight);
      sum += weight;
    }
    const Vec factor = saturating_exp(highest - top);
    highest = top;
    total = total * factor + sum;
    return factor;
  }

  void scale_rows(float* sums, Vec factor) const {
    for (Index i = 0, end = spec_.width * kLanes; i < end; i += kLanes) store(sums + i, load(sums + i) * factor);
  }

  // Adds the chunk's weighted values to the sums, which lie as [block][feature][lane].
  void add_values(const Context& context, const Chunk& chunk, Index blocks, int thread) const {
    float* staged = context.at<float>(staged_, thread);
    const float* values =
        paired_ ? pair_values(chunk, staged) : floats(chunk.values, chunk.count * spec_.width, staged);
    Outlet outlet;
    outlet.residual = outlet.y = context.at(sums_, thread);
    outlet.block_stride = spec_.width * kLanes;
    product(values, context.at<Index>(features_), context.at<Index>(value_rows_), 0,
            paired_ ? divide_up(chunk.count, 2) : chunk.count, context.at(scores_, thread))
        .run(spec_.width, blocks, outlet);
  }

  // Interleaves the values of each two keys, so that a word has one feature of both.
  const float* pair_values(const Chunk& chunk, float* to) const {
    const Index width = spec_.width, stride = value_bytes_ / sizeof(float), end = chunk.count * width;
    const Brain* values = reinterpret_cast<const Brain*>(chunk.values);
    const auto read = [&](Index at) INLINE_LAMBDA {
      if (at + kLanes <= end) return load_shorts(values + at);
      Brain last[kLanes] = {};
      if (at < end) std::memcpy(last, values + at, (end - at) * sizeof(Brain));
      return load_shorts(last);
    };
    for (Index key = 0; key < chunk.count; key += 2) {
      for (Index i = 0; i < width; i += kLanes) {
        store_as(to + key / 2 * stride + i, read(key * width + i) | read((key + 1) * width + i) << 16);
      }
    }
    return to;
  }

  Product product(const void* x, const Index* pixels, const Index* steps, Index quads, Index singles,
                  const char* weights) const {
    return {static_cast<const char*>(x), pixels, steps, quads, singles, weights, nullptr, spec_.arithmetic,
            paired_ ? kBf16 : kFp32};
  }

  const bool paired_;
  const Index words_, value_bytes_;  // of one key, and of one row of values as the product reads it
  const Area key_rows_, key_steps_, value_rows_, features_, queries_, scores_, sums_;
};

// For too few queries to fill a vector, as in decoding. Vectors run along the features, so a cache is read in order.
class FewQueries : Heads {
 public:
  static bool suits(const Attention& spec) {
    return 4 * spec.queries <= kLanes && spec.depth % kLanes == 0 && spec.width % kLanes == 0;
  }

  FewQueries(const Attention& spec, Scratch& scratch)
      : Heads(spec, scratch),
        keys_(spec.lengths[0] + spec.lengths[1]),
        row_(scratch.per_thread(max(spec.depth, spec.width) * sizeof(float))),
        scores_(scratch.per_thread((keys_ + kLanes) * sizeof(float))) {}

  void run(const Context& context) const {
    context.tasks(spec_.heads * spec_.queries,
                  [&](Index task, int thread) { attend(context, task / spec_.queries, task % spec_.queries, thread); });
  }

 private:
  void attend(const Context& context, Index head, Index query, int thread) const {
    const Index depth = spec_.depth, width = spec_.width;
    float *row = context.at<float>(row_, thread), *scores = context.at<float>(scores_, thread);
    float* staged = context.at<float>(staged_, thread);
    widen(spec_.element, row_of(context, spec_.q, head, query, depth), depth, row);
    for_chunks(context, head, [&](const Chunk& chunk) {
      score(row, floats(chunk.keys, chunk.count * depth, staged), chunk.count, scores + chunk.first);
      round_scores(scores + chunk.first, divide_up(chunk.count, kLanes));
      if (!spec_.mask.region) return;
      float mask[kKeys] = {};
      widen(spec_.element, mask_of(context, head, query, chunk.first), chunk.count, mask);
      add_mask(scores + chunk.first, mask, divide_up(chunk.count, kLanes));
    });
    const float total = exponentiate(scores);
    fill(row, width / kLanes, Vec{});
    for_chunks(context, head, [&](const Chunk& chunk) {
      const float* values = floats(chunk.values, chunk.count * width, staged);
      for (Index key = 0; key < chunk.count; ++key, values += width) {
        const float weight = scores[chunk.first + key] / total;
        prefetch_ahead(values, width);
        for (Index i = 0; i < width; i += kLanes) store(row + i, load(values + i) * weight + load(row + i));
      }
    });
    narrow(spec_.element, row, width, row_of(context, spec_.y, head, query, width));
  }

  // Asks for the `count` floats that lie a page further on, where the processor's own prefetcher stops.
  static void prefetch_ahead(const float* from, Index count) {
    for (Index i = 0; i < count * Index(sizeof(float)); i += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + 4096 + i));
    }
  }

  // Writes whole vectors of scores.
  void score(const float* query, const float* keys, Index count, float* to) const {
    const Index depth = spec_.depth;
    for (Index first = 0; first < count; first += kLanes) {
      Vec sums[kLanes];
      for (Index lane = 0; lane < kLanes; ++lane) {
        const float* key = keys + min(first + lane, count - 1) * depth;
        prefetch_ahead(key, depth);
        Vec sum{};
        for (Index i = 0; i < depth; i += kLanes) sum += load(query + i) * load(key + i);
        sums[lane] = sum;
      }
      store(to + first, row_sums(sums) * float(spec_.scale));
    }
  }

  // Turns all the scores into weights, and returns their sum.
  float exponentiate(float* scores) const {
    fill(scores + keys_, 1, splat(-kInfinity));
    Vec highest = splat(-kInfinity), sum{};
    for (Index i = 0; i < keys_; i += kLanes) highest = at_least(highest, load(scores + i));
    highest = fold_lanes(highest, [](Vec a, Vec b) { return at_least(a, b); });
    for (Index i = 0; i < keys_; i += kLanes) {
      store(scores + i, saturating_exp(load(scores + i) - highest));
      sum += load(scores + i);
    }
    return lane_sum(sum)[0];
  }

  const Index keys_;
  const Area row_, scores_;
};

}  // namespace

Index attention(const Command& command, const Context* context) {
  const Attention& spec = command.attention;
  return (FewQueries::suits(spec) ? execute<FewQueries, Attention> : execute<ManyQueries, Attention>)(spec, command,
                                                                                                      context);
}

}  // namespace simd
