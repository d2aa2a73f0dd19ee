#include "sink.h"

#include "maths.h"

namespace simd {

namespace {

// Whether an outlet can apply it.
bool is_early(const Function& function) {
  if (function.kind == kLeakyRelu) return function.a > 0 && function.a <= 1;
  return function.kind == kIdentity || function.kind == kRelu || function.kind == kClip;
}

}  // namespace

Sink::Sink(const Context& context, const Epilogue& epilogue, Index width, Index narrow)
    : y_(context, epilogue.y),
      residual_(context, epilogue.residual),
      activation_(epilogue.activation),
      after_(epilogue.after),
      width_(width),
      row_step_(epilogue.row_step),
      residual_row_step_(epilogue.residual_row_step),
      requantize_(float(epilogue.requantize)),
      can_store_(!row_step_ && (y_.element == kFp32 || y_.element == inline_element(narrow))) {
  early_.scale = context.at<float>(epilogue.scale);
  early_.bias = context.at<float>(epilogue.bias);
  // Ungrouped, or in groups of whole vectors: then every block is direct, and can add its residual at once.
  const bool packed = y_.pack == kLanes, matrix = y_.pack == y_.channels && y_.pack % kLanes == 0;
  const bool stays_direct = is_early(after_) ? packed || matrix : packed && y_.element == kFp32;
  fuses_residual_ = residual_.data && activation_.kind == kIdentity && epilogue.aligned && can_store_ &&
                    residual_.element == y_.element && residual_.pack == y_.pack && stays_direct;
  if (activation_.kind == kIdentity && (fuses_residual_ || !residual_.data)) std::swap(activation_, after_);
  if (is_early(activation_)) absorb(std::exchange(activation_, Function{}));
  has_late_steps_ = activation_.kind != kIdentity || after_.kind != kIdentity || (residual_.data && !fuses_residual_);
}

void Sink::absorb(const Function& function) {
  if (function.kind == kRelu) {
    early_.low = 0;
    early_.floored = true;
  } else if (function.kind == kClip) {
    early_.low = function.a;
    early_.high = function.b;
    early_.floored = early_.capped = true;
  } else if (function.kind == kLeakyRelu) {
    early_.slope = function.a;
    early_.leaky = true;
  }
}

bool Sink::is_direct(const Channels& channels) const {
  if (!can_store_ || (has_late_steps_ && y_.element != kFp32)) return false;
  if (y_.pack == kLanes) {
    const Index end = channels.first + channels.count;
    return channels.first % kLanes == 0 && (end % kLanes == 0 || end == y_.channels);
  }
  return y_.pack == y_.channels && channels.count % kLanes == 0 && !has_late_steps_;
}

Outlet Sink::outlet(const Channels& channels, Index pixel, Index count, float* buffer) const {
  Outlet outlet = early_;
  if (outlet.scale) outlet.scale += channels.block * kLanes;
  if (outlet.bias) outlet.bias += channels.block * kLanes;
  if (!is_direct(channels)) {
    outlet.y = buffer;
    outlet.block_stride = count * kLanes;
    return outlet;
  }
  outlet.y = y_.address(channels.first, pixel);
  outlet.narrow = y_.element != kFp32;
  outlet.block_stride = y_.pack == kLanes ? y_.group_stride : kLanes;
  outlet.pixel_stride = y_.pixel_stride;
  if (fuses_residual_) outlet.residual = residual_.address(channels.first, pixel);
  return outlet;
}

void Sink::finish(const Outlet& outlet, const Channels& channels, Index pixel, Index count) const {
  const bool stored = is_direct(channels);
  if (stored && !has_late_steps_) return;
  for (Index block = 0; block < channels.blocks(); ++block) {
    finish_block(static_cast<float*>(outlet.y) + block * outlet.block_stride, stored, channels.part(block, 1), pixel,
                 count);
  }
}

void Sink::finish_block(float* values, bool stored, const Channels& block, Index pixel, Index count) const {
  if (activation_.kind != kIdentity) apply(activation_, values, count, values);
  const bool adds = residual_.data && !fuses_residual_;
  for (Index run; count > 0; values += run * kLanes, pixel += run, count -= run) {
    const Index row = row_step_ ? pixel / width_ : 0, column = pixel - row * width_;
    run = min(adds ? kRun : count, row_step_ ? min(count, width_ - column) : count);
    if (adds) {
      Buffer buffer;
      const View residual = residual_.shifted(row * residual_row_step_);
      const float* other = residual.read(buffer, block.first, block.count, column, run);
      for (Index i = 0; i < run * kLanes; i += kLanes) store(values + i, load(values + i) + load(other + i));
    }
    if (after_.kind != kIdentity) apply(after_, values, run, values);
    if (!stored) y_.shifted(row * row_step_).write(values, block.first, block.count, column, run, requantize_);
  }
}

void Sink::put(float* sums, const Channels& channels, Index pixel, Index count) const {
  const Outlet to = outlet(channels, pixel, count, sums);
  with_inline_type(y_.element, [&](auto type) {
    Index done = 0;
    for (; done + 4 <= count; done += 4) {
      Vec four[1][4];
      UNROLL for (int i = 0; i < 4; ++i) four[0][i] = load(sums + (done + i) * kLanes);
      to.put<decltype(type)>(four, 0, done);
    }
    for (; done < count; ++done) {
      Vec one[1][1] = {{load(sums + done * kLanes)}};
      to.put<decltype(type)>(one, 0, done);
    }
  });
  finish(to, channels, pixel, count);
}

}  // namespace simd
